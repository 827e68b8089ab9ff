"""Bone from 3-D probes: each scan is cut into planes along its beams, which are mapped as frames are."""
