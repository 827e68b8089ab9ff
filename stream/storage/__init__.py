"""A case on the disk: its folder, its saved state, its volumes and the file that names the current one."""
