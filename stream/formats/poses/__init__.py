"""Poses that were saved apart from their frames, and how they pair."""
