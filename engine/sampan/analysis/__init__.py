"""Proves from the graph that an item gets the same results in a batch as it gets alone."""

from .proofs import BatchProofs, Extent, Padding, Relation

__all__ = ["BatchProofs", "Extent", "Padding", "Relation"]
