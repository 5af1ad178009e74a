"""The saved format: one file with the optimised graph and its packed weights. docs/format.md describes it."""
