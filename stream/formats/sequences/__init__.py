"""Sequences of frames in MetaImage and NRRD files, as PLUS, 3D Slicer and IBIS write them."""
