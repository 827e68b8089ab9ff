"""Small networks: trained with PyTorch, exported to ONNX and run by onnxruntime."""
