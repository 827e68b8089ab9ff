"""What a frame shows: its grey pixels, its imaged region, and whether it is live tissue."""
