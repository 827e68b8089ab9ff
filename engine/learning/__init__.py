"""Small convolutional networks: described once, trained with PyTorch and run by onnxruntime."""
