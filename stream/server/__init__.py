"""The server. One thread runs it all, and so owns every volume."""
