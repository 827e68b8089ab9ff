"""Poses that were saved apart from their frames: reading their tables, and pairing them with the frames."""
