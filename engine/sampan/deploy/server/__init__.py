"""The HTTP server of `sampan serve`."""
