"""Runs all rounds of a loop in C. Only models with a loop import this."""
