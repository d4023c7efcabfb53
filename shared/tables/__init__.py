"""Typed tables: the type and profile of each column, and the parts in which a table is stored."""
