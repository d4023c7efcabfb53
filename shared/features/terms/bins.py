from typing import Literal, Self

from thalweg.shared.features.categorical import CategoricalTerm
from thalweg.shared.features.expressions import Bin, NumberColumn
from thalweg.shared.features.term import ColumnRole


class Bins(CategoricalTerm):
    """A number cut into intervals, each of which is a level."""

    kind: Literal["bins"] = "bins"
    edges: list[float]

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        return [cls(name=role.name, column=role.name, edges=role.spec.bins[role.name])] if role.use == "bins" else []

    @property
    def value(self) -> Bin:
        return Bin(NumberColumn(self.column), self.edges)

    @property
    def unit(self) -> object:
        return self.edges

    def sorted(self, labels: set[str]) -> list[str]:
        return [name for name in self.value.names if name in labels]
