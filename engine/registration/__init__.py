"""Rigid registration of a scanned bone surface to a CT."""
