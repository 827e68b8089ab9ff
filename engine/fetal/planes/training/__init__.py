"""Trains the plane networks. It needs PyTorch."""
