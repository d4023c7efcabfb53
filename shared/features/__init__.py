"""Values to a model's inputs: each column's role, its statistics, and the terms made from it."""
