"""Byte ranges of memory, local files and fsspec URLs."""
