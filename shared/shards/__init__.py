"""Inputs to shards: encoded, shuffled rows, laid out for the kernels and cached between jobs."""
