"""The event stream on disk, as MCAP."""
