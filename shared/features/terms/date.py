from typing import Literal, Self

from thalweg.shared.features.expressions import DateColumn
from thalweg.shared.features.numeric import NumericTerm
from thalweg.shared.features.term import ColumnRole
from thalweg.shared.learn.expressions import Expression


class Date(NumericTerm):
    """A trend by the day."""

    kind: Literal["date"] = "date"

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        return [cls(name=role.name, column=role.name)] if role.use == "datetime" else []

    @property
    def value(self) -> Expression:
        return DateColumn(self.column)

    @property
    def unit(self) -> object:
        return "day"
