"""Bytes to cells: each file format, read as its author typed it."""
