"""Where a pixel lies in its image: the imaged region, the scan-line grid, and resampling between them."""
