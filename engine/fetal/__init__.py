"""Finds and measures fetal brain anatomy, after Carneiro et al. (2008)."""
