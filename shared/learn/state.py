"""What every optimizer's state holds. State is explicit data: a checkpoint is that state."""

from typing import Literal, Protocol, TypeVar

from thalweg.shared.learn.objective import Evaluation
from thalweg.shared.records import Record
from thalweg.shared.spec.base import Notice


class State(Record):
    at: Evaluation
    gap: float | None = None  # to the optimum, estimated, and relative to the objective
    learning_rate: float | None = None
    verdict: Literal["converged", "stalled"] | None = None
    runs_away: bool = False  # the classes separate, so the loss falls for ever


RuleState = TypeVar("RuleState", bound=State)


class Rule(Protocol[RuleState]):
    """An optimizer. It keeps nothing between calls that is not in the state."""

    state_type: type[RuleState]

    def start(self) -> RuleState: ...

    def advance(self, state: RuleState) -> RuleState: ...

    def review(self, state: RuleState) -> Notice | None:
        """Advice for a fit that ends here short of the optimum. Raises if it has blown up."""
