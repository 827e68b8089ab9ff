"""The processes and threads that work beside the frames, and their supervisor."""
