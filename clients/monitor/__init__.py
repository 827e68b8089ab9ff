"""The monitor: a light Qt client that loads no kernels."""
