"""Bones, sweeps and faults with known answers, for registration. No image is drawn, so a trial is cheap."""
