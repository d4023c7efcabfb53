from typing import Literal, Self

from thalweg.shared.features.categorical import CategoricalTerm
from thalweg.shared.features.expressions import LabelColumn, Labels
from thalweg.shared.features.term import ColumnRole


class Levels(CategoricalTerm):
    """A category: each distinct cell is a level."""

    kind: Literal["levels"] = "levels"

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        return [cls(name=role.name, column=role.name)] if role.use == "category" else []

    @property
    def value(self) -> Labels:
        return LabelColumn(self.column)
