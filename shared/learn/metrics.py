"""How good a model is, from sums that add up over shards."""

import math
from typing import Any

import numpy as np

from thalweg.shared.learn.expressions import apply_to
from thalweg.shared.learn.family import Family
from thalweg.shared.learn.kernels.calls import loss_by_row
from thalweg.shared.learn.kernels.compiling import MATRIX, REAL, given, kernel
from thalweg.shared.learn.links import LOG
from thalweg.shared.learn.loss import Loss
from thalweg.shared.records import Array

_BINS = 2**14
_MAX_CLASSES_IN_CONFUSION = 100
_ROC_POINTS = 50


@kernel((given(REAL), given(REAL), given(REAL), MATRIX))
def _count_by_margin(margin: Array, target: Array, weight: Array, counts: Array) -> None:
    """Add each class's weight to ordered bins of the margin, which are finest near 0."""
    half = len(counts) // 2
    for i in range(len(margin)):
        size = abs(margin[i])
        place = half - 1 if not size < 1e12 else int(half * (size / (2.0 + size)))
        place = half + place if margin[i] > 0 else half - 1 - place
        counts[place, 0] += weight[i] * (1 - target[i])
        counts[place, 1] += weight[i] * target[i]


def score_sums(loss: Loss, margin: Array, target: Array, weight: Array) -> dict[str, Array]:
    """Return the sums that `metrics_of` needs, for rows with the margins [output, row]."""
    family, classes = loss.family, len(margin)
    if family.target == "classes":
        pairs = target.astype(np.intp) * classes + margin.argmax(axis=0)
        return {"confusion": np.bincount(pairs, weight, classes**2).reshape(classes, -1).astype(np.float64)}
    if family.classifies:
        counts = np.zeros((_BINS, 2))
        _count_by_margin(margin.ravel(), target, weight, counts)
        return {"counts": counts}
    mean = apply_to(family.link.inverse, margin[0])
    error = mean - target
    sums = {
        "errors": np.array([weight @ np.abs(error), weight @ error**2]),
        "pearson": np.array(weight @ (error**2 / family.variance(mean, loss.shape))),
    }
    if family.estimated_shape:  # such a loss is a whole likelihood, which is not 0 even for exact predictions
        sums["saturated"] = np.array(weight @ loss_by_row(loss, family.link.forward(target)[None], target)[0])
    return sums


def metrics_of(family: Family, sums: dict[str, Array], variance: float, mean_weight: float) -> dict[str, Any]:
    """`variance` is the target's. `mean_weight` turns the shards' weights, whose mean is 1, back into the user's."""
    weight = float(sums["weight"])
    metrics: dict[str, Any] = {"loss": float(sums["loss"]) / weight}
    if "errors" in sums:
        absolute, squared = (sums["errors"] / weight).tolist()
        metrics |= {"rmse": math.sqrt(squared), "mae": absolute}
        if variance:
            metrics["r2"] = round(1 - squared / variance, 13) + 0.0  # so that a constant scores 0, and not -1e-16
        if family.link is LOG:
            metrics["deviance"] = 2 * (float(sums["loss"]) - float(sums.get("saturated", 0))) * mean_weight
    else:
        confusion = sums["confusion"] if "confusion" in sums else sums["counts"].reshape(2, -1, 2).sum(axis=1).T
        metrics |= {"log_loss": metrics["loss"]} if family.likelihood else {}
        metrics["accuracy"] = float(confusion.trace() / weight)
        if "counts" in sums and confusion.sum(axis=1).all():
            metrics |= _ranking(*sums["counts"].T)
        if len(confusion) <= _MAX_CLASSES_IN_CONFUSION:
            metrics["confusion"] = (confusion * mean_weight).round(6).tolist()
    return {name: value for name, value in metrics.items() if np.isfinite(value).all()}


def _ranking(negatives: Array, positives: Array) -> dict[str, Any]:
    """Return the ROC curve and its area: the share of (negative, positive) pairs in order, where ties count half."""
    auc = positives @ (np.cumsum(negatives) - negatives / 2) / (negatives.sum() * positives.sum())
    rates = np.column_stack([np.append(0, side[::-1]).cumsum() / side.sum() for side in (negatives, positives)])
    shown = np.searchsorted(rates.sum(axis=1), np.linspace(0, 2 - 1e-9, _ROC_POINTS))
    return {"auc": float(auc), "roc": rates[np.unique(shown)].round(4).tolist()}
