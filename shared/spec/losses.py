"""The registry of losses. Each is defined by the file of the same name in learn/families.

The names are listed here so that the client can check a request without importing NumPy.
"""

# The value is the field of `model` that holds the loss's own setting, if it has one.
LOSSES: dict[str, str | None] = {
    "squared": None,
    "absolute": None,
    "huber": "delta",
    "quantile": "quantile",
    "logistic": None,
    "softmax": None,
    "hinge": None,
    "squared_hinge": None,
    "poisson": None,
    "negative_binomial": None,
    "gamma": None,
    "tweedie": "power",
}
