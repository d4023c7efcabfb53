"""The optimizers. Each one's state is plain data, so a checkpoint is just that state."""
