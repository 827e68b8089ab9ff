"""A probe's configuration, as TOML or as PLUS's XML."""
