from typing import Literal, Self

from thalweg.shared.features.expressions import DateColumn
from thalweg.shared.features.numeric import NumericTerm
from thalweg.shared.features.term import ColumnRole
from thalweg.shared.learn.expressions import Expression


class Date(NumericTerm):
    """A trend by the day."""

    kind: Literal["date"] = "date"
    date_format: str | None = None  # of the training file, where its dates were not ISO 8601

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        if role.use != "datetime":
            return []
        return [cls(name=role.name, column=role.name, date_format=role.profile.date_format)]

    @property
    def value(self) -> Expression:
        return DateColumn(self.column, self.date_format)

    @property
    def unit(self) -> object:
        return "day"
