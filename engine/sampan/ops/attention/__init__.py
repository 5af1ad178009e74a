"""Attention, and the parts around it."""
