"""The bone phantom: a probe swept over a mesh, through simulated tissue."""
