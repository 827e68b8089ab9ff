"""Calibration of a stylus, a phantom and a probe. Each result's error is measured on data that it was not fitted to."""
