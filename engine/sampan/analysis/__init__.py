"""Proves from the graph that an item gets the same results in a batch as it gets alone."""

from .proofs import BatchProofs, Extent, ItemSlice, Padding

__all__ = ["BatchProofs", "Extent", "ItemSlice", "Padding"]
