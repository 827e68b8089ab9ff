"""The pyqtgraph monitor: a light client that loads no kernels."""
