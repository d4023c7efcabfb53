"""A family with its parameters set."""

from thalweg.shared.learn.families import FAMILIES
from thalweg.shared.learn.family import Family
from thalweg.shared.records import Record
from thalweg.shared.spec.architecture import ModelSpec
from thalweg.shared.spec.losses import LOSSES


class Loss(Record):
    name: str
    shape: float = 0.0  # the family's own parameter, such as Huber's delta
    smoothing: float = 0.0  # the width over which a kink is rounded off

    @classmethod
    def of(cls, name: str, model: ModelSpec | None = None) -> "Loss":
        """Return the loss with the shape that `model` sets, or else with the family's default."""
        setting = LOSSES[name]
        given = getattr(model, setting) if model and setting else None
        return cls(name=name, shape=given or FAMILIES[name].default_shape)

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]
