"""Meshes, markups and transforms."""
