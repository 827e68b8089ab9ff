"""Batches: many jobs, on every core or on a cluster, with one table of results."""
