from typing import Literal, Self

from thalweg.shared.features.categorical import CategoricalTerm
from thalweg.shared.features.expressions import CalendarPart, DateColumn, DatePart, Labels
from thalweg.shared.features.term import ColumnRole

# The days that a column must span before a part's cycle can be told from the trend.
MIN_DAYS: dict[CalendarPart, float] = {"month": 360, "weekday": 14, "hour": 2}


class Calendar(CategoricalTerm):
    """The month, weekday or hour of a date, as levels."""

    kind: Literal["calendar"] = "calendar"
    part: CalendarPart

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        if role.use != "datetime":
            return []
        days, has_time_of_day = (role.profile.max or 0) - (role.profile.min or 0), not role.profile.whole
        return [
            cls(name=name, column=role.name, part=part)
            for part, min_days in MIN_DAYS.items()
            if (name := f"{role.name}.{part}") in role.parents_terms
            or (days >= min_days and (part != "hour" or has_time_of_day))
        ]

    @property
    def value(self) -> Labels:
        return DatePart(DateColumn(self.column), self.part)
