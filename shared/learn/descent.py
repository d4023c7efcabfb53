"""A run of any optimizer: its steps, their count and time, and when to stop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import SerializeAsAny

from thalweg.shared.errors import Failed
from thalweg.shared.learn.auto import Auto
from thalweg.shared.learn.metrics import metrics_of
from thalweg.shared.learn.objective import Objective
from thalweg.shared.learn.rounds import Score
from thalweg.shared.learn.state import Rule, State
from thalweg.shared.learn.textbook import GradientDescent, StochasticGradientDescent
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec, Stop

OPTIMIZERS: dict[str, Callable[[Objective, JobSpec], Rule[Any]]] = {
    "auto": Auto,
    "gd": GradientDescent,
    "sgd": StochasticGradientDescent,
}

_DEFAULT_EPOCHS = {"auto": 1000, "gd": 1000, "sgd": 50}
_DEFAULT_SECONDS = 24 * 3600


class Position(Record):
    """Where a run stands after a step."""

    step: int
    epoch: float
    step_size: float
    state: SerializeAsAny[State]


def limits_of(spec: JobSpec) -> Stop:
    """The job's `stop`, with finite limits where it sets none."""
    stop = spec.stop
    counted = stop.max_epochs is not None or stop.max_steps is not None or stop.max_seconds is not None
    return stop.model_copy(
        update={
            "max_epochs": stop.max_epochs if counted else _DEFAULT_EPOCHS[spec.optimizer.name],
            "max_seconds": stop.max_seconds or _DEFAULT_SECONDS,
        }
    )


class Descent:
    def __init__(self, objective: Objective, spec: JobSpec) -> None:
        self.objective = objective
        self.limits = limits_of(spec)
        self.rule = OPTIMIZERS[spec.optimizer.name](objective, spec)

    def start(self, after: Position | None = None) -> Position:
        """Step 0, or a fresh start that goes on counting from a run on another objective."""
        state = self.rule.start()
        if not math.isfinite(state.at.value) or not np.isfinite(state.at.gradient).all():
            raise Failed("overflow", "The loss at the start is too large to compute. Rescale `init` or the data.")
        if after is None:
            return Position(step=0, epoch=0, step_size=0, state=state)
        return self._following(after, state)

    def restore(self, unpacked: dict[str, Any]) -> Position:
        return Position(**unpacked | {"state": self.rule.state_type.model_validate(unpacked["state"])})

    def advance(self, position: Position) -> Position:
        self.objective.passes = 0
        return self._following(position, self.rule.advance(position.state))

    def _following(self, before: Position, state: State) -> Position:
        step_size = float(np.abs(state.at.parameters - before.state.at.parameters).max())
        epoch = before.epoch + self.objective.passes
        return Position(step=before.step + 1, epoch=epoch, step_size=step_size, state=state)

    def stop_reason(self, position: Position, seconds: float) -> str | None:
        limits = self.limits
        met = {
            "min_step": limits.min_step and position.step > 0 and position.step_size <= limits.min_step,
            "max_steps": limits.max_steps is not None and position.step >= limits.max_steps,
            "max_epochs": limits.max_epochs and position.epoch >= limits.max_epochs * (1 - 1e-9),
            "max_seconds": limits.max_seconds and seconds >= limits.max_seconds,
        }
        return position.state.verdict or next((reason for reason, is_met in met.items() if is_met), None)

    def remaining_seconds(self, position: Position, seconds: float) -> float | None:
        """At this pace, until the first limit or until the gap has shrunk to the tolerance."""
        limits, gap = self.limits, position.state.gap
        shares_done = [
            position.step / limits.max_steps if limits.max_steps else 0,
            position.epoch / limits.max_epochs if limits.max_epochs else 0,
            seconds / limits.max_seconds if limits.max_seconds else 0,
            math.log(gap) / math.log(limits.tolerance) if gap and 0 < limits.tolerance < 1 else 0,
        ]
        if position.step == 0 or position.state.at.estimated:
            return None
        return max(seconds / max(shares_done) - seconds, 0.0)

    def review(self, position: Position, stop_reason: str) -> list[Notice]:
        """Warnings for a run that ends here. Raises if it has blown up."""
        if stop_reason == "converged":
            return []
        advice = self.rule.review(position.state)
        if stop_reason == "min_step" or not self.limits.tolerance:
            return []
        gap = position.state.gap
        where = f"about {gap:.1g} (relative) above the optimum" if gap is not None else "short of the optimum"
        mend = "Rounding errors keep it from going on." if stop_reason == "stalled" else f"Raise `stop.{stop_reason}`."
        return [Notice(code="not_converged", message=f"The fit stopped {where}. {mend}"), *filter(None, [advice])]

    def metrics(self, parameters: Array) -> dict[str, float]:
        problem = self.objective.problem
        sums = self.objective.shards.ask(Score(loss=problem.loss_name, parameters=parameters))
        return metrics_of(sums, problem.rows, problem.constant_loss)
