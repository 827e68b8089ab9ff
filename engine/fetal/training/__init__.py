"""Fits the fetal model to annotated volumes. Only `networks.py` needs PyTorch."""
