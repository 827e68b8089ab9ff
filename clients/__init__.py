"""The command line and the monitor."""
