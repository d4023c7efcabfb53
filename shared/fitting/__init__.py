"""A job and its shards to a problem, and the problem's solution to a model."""
