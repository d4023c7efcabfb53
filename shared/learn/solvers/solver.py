"""What every optimizer's state holds. State is explicit data: a checkpoint is that state."""

from typing import Literal, NamedTuple, Protocol, TypeVar

from thalweg.shared.learn.objective import Evaluation
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.optimizer import Optimizer, Stop


class State(Record):
    at: Evaluation
    passes: float = 0.0  # over the rows, that the last step took
    gap: float | None = None  # to the optimum, estimated, and relative to the objective
    learning_rate: float | None = None
    verdict: Literal["converged", "stalled"] | None = None
    runs_away: bool = False  # the loss falls for ever, as where the classes separate
    worth_validating: bool = True


class WarmState(NamedTuple):
    """What an optimizer leaves in its model, for a child to start from."""

    secants: Array | None = None
    refit: Optimizer | None = None


RuleState = TypeVar("RuleState", bound=State)


class Rule(Protocol[RuleState]):
    """An optimizer. It keeps nothing between calls that is not in the state."""

    state_type: type[RuleState]
    limits: Stop  # the job's, with finite ones where it sets none

    def start(self) -> RuleState: ...

    def advance(self, state: RuleState) -> RuleState: ...

    def settings(self, state: RuleState) -> Optimizer:
        """With all that was left open resolved."""

    def review(self, state: RuleState, stop_reason: str) -> list[Notice]:
        """Warnings for a fit that ends here. Raises if it has blown up."""


def limited(stop: Stop, **defaults: float | None) -> Stop:
    """`defaults` apply where the job sets no limit on epochs, steps or time."""
    is_limited = stop.max_epochs is not None or stop.max_steps is not None or stop.max_seconds is not None
    return stop if is_limited else stop.model_copy(update=defaults)


def not_converged(state: State, stop_reason: str) -> Notice:
    where = "short of the optimum" if state.gap is None else f"about {state.gap:.1g} (relative) above the optimum"
    mend = "Rounding errors keep it from going on." if stop_reason == "stalled" else f"Raise `stop.{stop_reason}`."
    return Notice(code="not_converged", message=f"The fit stopped {where}. {mend}")


def falls_short(stop_reason: str, stop: Stop) -> bool:
    """Whether the fit sought the optimum and did not get there."""
    return bool(stop.tolerance) and stop_reason not in ("converged", "min_step", "early_stopping")
