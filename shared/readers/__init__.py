"""Readers for each file format. They turn bytes into cells, and `tables` then decides what the cells mean."""
