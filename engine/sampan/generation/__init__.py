"""Generates tokens with a language model, or with the decoder of an encoder-decoder model."""

from .loop import generate

__all__ = ["generate"]
