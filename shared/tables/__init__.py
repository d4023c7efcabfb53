"""Cells to values: typed columns, their profiles, and the parts that a table is stored in."""
