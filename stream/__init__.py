"""The wire, the server, its clients' API and file formats."""
