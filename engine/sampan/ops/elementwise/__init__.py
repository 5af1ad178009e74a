"""Functions, their chains, conversions and quantisation."""
