"""Poses in a file of their own: reading their tables, and pairing them with the frames."""
