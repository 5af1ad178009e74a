"""Recurrent cells, LoD operators and decoders."""
