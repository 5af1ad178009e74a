"""Plans, memory and device contexts."""
