"""Where a frame lies: transforms, poses that arrive apart from the images, and the checks on them."""
