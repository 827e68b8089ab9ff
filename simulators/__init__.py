"""Stand-ins for a scanner. They speak the public protocol and know the true answer."""
