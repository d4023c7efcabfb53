"""The demo's jobs, which the command line and the API both submit."""

import csv
from collections.abc import Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thalweg.shared.spec.progress import Job

Fields = dict[str, Any]
Submit = Callable[[Fields], "Job"]

_FEATURES = ["species", "sex", "flipper_length_mm"]
# The steepest curvature of the line's loss is 3.6, so descent is stable up to a rate of 2 / 3.6.
_RATES = {"rate too low": 0.002, "rate good": 0.4, "rate too high": 0.58}
_SEEDS = (2, 3)


def _penguins() -> list[dict[str, str]]:
    with (files(__name__) / "penguins.csv").open() as file:
        return list(csv.DictReader(file))


def first_fit() -> Fields:
    early = [penguin for penguin in _penguins() if penguin["year"] != "2009"]
    return {"name": "penguins", "data": early, "target": "body_mass_g", "features": _FEATURES}


def warm_start(model: str) -> Fields:
    features = [*_FEATURES, "bill_length_mm", "bill_depth_mm"]
    return {"name": "penguins", "data": _penguins(), "warm_start": {"model": model}, "features": features}


def submit_rates(submit: Submit) -> list[str]:
    rows = [
        {
            "flipper_cm_over_19": (int(penguin["flipper_length_mm"]) - 190) / 10,
            "mass_kg": int(penguin["body_mass_g"]) / 1000,
        }
        for penguin in _penguins()
        if penguin["body_mass_g"].isdigit()
    ]
    line = {"target": "mass_kg", "model": {"standardize": False}, "stop": {"max_steps": 60}}
    jobs = [line | {"name": name, "optimizer": {"name": "gd", "learning_rate": rate}} for name, rate in _RATES.items()]
    return _on_one_dataset(submit, rows, jobs)


def submit_seeds(submit: Submit) -> list[str]:
    """Two hidden units can learn exclusive or, but from some starts they settle for half of it."""
    rows = [{"a": a, "b": b, "either": a ^ b} for a in (0, 1) for b in (0, 1)]
    network = {
        "target": "either",
        "model": {"type": "mlp", "hidden": [2], "activation": "tanh"},
        "optimizer": {"name": "adam", "learning_rate": 0.05},
        "stop": {"max_epochs": 400},
        "validation": {"fraction": 0},
    }
    return _on_one_dataset(submit, rows, [network | {"name": f"xor seed {seed}", "seed": seed} for seed in _SEEDS])


def _on_one_dataset(submit: Submit, rows: list[Any], jobs: list[Fields]) -> list[str]:
    first = submit(jobs[0] | {"data": rows})
    return [first.id, *(submit(job | {"dataset": first.spec.dataset}).id for job in jobs[1:])]
