"""Sharing one round of work between a lead and its helpers."""
