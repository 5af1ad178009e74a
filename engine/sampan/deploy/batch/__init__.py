"""The job of `sampan batch`."""
