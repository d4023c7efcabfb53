"""How good a model is, from sums that add up over shards."""

import math
from typing import Any

import numpy as np

from thalweg.shared.learn.form import Form
from thalweg.shared.learn.kernels.compiling import MATRIX, REAL, given, kernel
from thalweg.shared.records import Array

_BINS = 2**14
_MOST_CLASSES_IN_A_MATRIX = 100
_POINTS_ON_A_CURVE = 50


@kernel((given(REAL), given(REAL), given(REAL), MATRIX))
def _count_by_margin(margin: Array, target: Array, weight: Array, counts: Array) -> None:
    """Weigh each class in ordered bins of the margin, which are finest near 0."""
    half = len(counts) // 2
    for i in range(len(margin)):
        size = abs(margin[i])
        place = half - 1 if not size < 1e12 else int(half * (size / (2.0 + size)))
        place = half + place if margin[i] > 0 else half - 1 - place
        counts[place, 0] += weight[i] * (1 - target[i])
        counts[place, 1] += weight[i] * target[i]


def score_sums(form: Form, margin: Array, target: Array, weight: Array) -> dict[str, Array]:
    if form.loss.target == "classes":
        pairs = target.astype(np.intp) * form.outputs + margin.argmax(axis=0)
        return {"confusion": np.bincount(pairs, weight, form.outputs**2).reshape(form.outputs, -1).astype(np.float64)}
    if form.loss.classifies:
        counts = np.zeros((_BINS, 2))
        _count_by_margin(margin.ravel(), target, weight, counts)
        return {"counts": counts}
    mean = np.exp(margin[0]) if form.loss.link == "log" else margin[0]
    error = mean - target
    variance = mean ** {"poisson": 1, "gamma": 2}.get(form.loss_name, form.shape) if form.loss.link == "log" else 1
    return {"errors": np.array([weight @ np.abs(error), weight @ error**2, weight @ (error**2 / variance)])}


def metrics_of(form: Form, sums: dict[str, Array], variance: float, mean_weight: float) -> dict[str, Any]:
    """`variance` is the target's, and `mean_weight` turns the shards' weights back into the user's."""
    weight = float(sums["weight"])
    metrics: dict[str, Any] = {"loss": float(sums["loss"]) / weight}
    if "errors" in sums:
        absolute, squared, _ = (sums["errors"] / weight).tolist()
        metrics |= {"rmse": math.sqrt(squared), "mae": absolute} | (
            {"r2": round(1 - squared / variance, 13) + 0.0} if variance else {}
        )
        if form.loss.link == "log":
            metrics["deviance"] = 2 * float(sums["loss"]) * mean_weight
    else:
        confusion = sums["confusion"] if "confusion" in sums else sums["counts"].reshape(2, -1, 2).sum(axis=1).T
        metrics |= {"log_loss": metrics["loss"]} if form.loss.likelihood else {}
        metrics["accuracy"] = float(confusion.trace() / weight)
        if "counts" in sums and confusion.sum(axis=1).all():
            metrics |= _ranking(*sums["counts"].T)
        if len(confusion) <= _MOST_CLASSES_IN_A_MATRIX:
            metrics["confusion"] = (confusion * mean_weight).round(6).tolist()
    return {name: value for name, value in metrics.items() if np.isfinite(value).all()}


def _ranking(negatives: Array, positives: Array) -> dict[str, Any]:
    """AUC: the share of (negative, positive) pairs in the right order; pairs in one bin count half."""
    auc = positives @ (np.cumsum(negatives) - negatives / 2) / (negatives.sum() * positives.sum())
    rates = np.column_stack([np.append(0, side[::-1]).cumsum() / side.sum() for side in (negatives, positives)])
    shown = np.searchsorted(rates.sum(axis=1), np.linspace(0, 2 - 1e-9, _POINTS_ON_A_CURVE))
    return {"auc": float(auc), "roc": rates[np.unique(shown)].round(4).tolist()}
