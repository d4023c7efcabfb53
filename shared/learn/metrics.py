"""How good a model is, from sums that add up over shards."""

import math

import numpy as np

from thalweg.shared.learn.compiling import MATRIX, REAL, given, kernel
from thalweg.shared.records import Array

_BINS = 2**14


@kernel((given(REAL), given(REAL), MATRIX))
def _count_by_margin(margin: Array, target: Array, counts: Array) -> None:
    """Count each class in ordered bins of the margin, which are finest near 0."""
    half = len(counts) // 2
    for i in range(len(margin)):
        size = abs(margin[i])
        place = half - 1 if not size < 1e12 else int(half * (size / (2.0 + size)))
        counts[half + place if margin[i] > 0 else half - 1 - place, int(target[i])] += 1


def score_sums(margin: Array, target: Array, total_loss: float, binary: bool) -> dict[str, Array]:
    sums = {"loss": np.array(total_loss)}
    if not binary:
        return sums | {"absolute": np.array(np.abs(margin - target).sum())}
    counts = np.zeros((_BINS, 2))
    _count_by_margin(margin, target, counts)
    return sums | {"counts": counts}


def metrics_of(sums: dict[str, Array], rows: int, constant_loss: float) -> dict[str, float]:
    loss = float(sums["loss"]) / rows
    if "counts" not in sums:
        errors = {"loss": loss, "rmse": math.sqrt(2 * loss), "mae": float(sums["absolute"]) / rows}
        return errors | ({"r2": 1 - loss / constant_loss} if constant_loss else {})
    negatives, positives = sums["counts"].T
    right = negatives[: _BINS // 2].sum() + positives[_BINS // 2 :].sum()
    # AUC: the share of (negative, positive) pairs in the right order; pairs in one bin count half.
    ordered_pairs = positives @ (np.cumsum(negatives) - negatives / 2)
    auc = ordered_pairs / (negatives.sum() * positives.sum())
    return {"loss": loss, "accuracy": float(right / rows), "auc": float(auc)}
