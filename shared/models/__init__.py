"""A fitted model: storing it, predicting with it, evaluating it and exporting it."""
