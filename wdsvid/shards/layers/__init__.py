"""Layers: their format, and reading a stack of them over a base dataset."""
