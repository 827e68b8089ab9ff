"""OpenIGTLink: scanners come in through it, and results go out to 3D Slicer."""
