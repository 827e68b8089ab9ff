"""Fits bone models to labelled frames. Only `network.py` needs PyTorch."""
