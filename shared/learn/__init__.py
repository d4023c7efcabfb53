"""Losses, penalties, architectures, solvers and kernels. They work on arrays, and know nothing of files or tables."""
