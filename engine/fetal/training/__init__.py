"""Fits a fetal model to annotated volumes. Only the networks need PyTorch."""
