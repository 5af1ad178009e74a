"""The steps for recordings."""
