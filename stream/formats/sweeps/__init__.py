"""Recorded frames: pictures, cine loops and videos, and the one way to open any sweep."""
