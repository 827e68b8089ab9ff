"""Image mathematics and the per-frame pipeline. No sockets, threads or clocks."""
