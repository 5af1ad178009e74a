"""What runs on NumPy."""
