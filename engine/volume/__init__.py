"""The sparse volume that frames are compounded into."""
