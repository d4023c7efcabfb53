"""The loops over rows, compiled by numba."""
