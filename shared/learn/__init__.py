"""Losses, kernels and optimizers, on arrays alone."""
