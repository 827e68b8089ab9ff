"""Tracked tools against a registered CT: distances to bone, a plan, and checks on landmarks."""
