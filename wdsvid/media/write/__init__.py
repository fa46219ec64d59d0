"""Cutting, joining and encoding streams."""
