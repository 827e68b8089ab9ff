"""PLUS sequence files."""
