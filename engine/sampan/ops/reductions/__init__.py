"""Sums, softmax, normalisation and pooling."""
