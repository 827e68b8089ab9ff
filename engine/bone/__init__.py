"""Bone probability maps, after Jain and Taylor (2004)."""
