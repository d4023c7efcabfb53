"""What the rows' statistics say of a linear model before it is fitted, and so where `l2: "auto"` puts a ridge."""

import math
from dataclasses import dataclass

import numpy as np

from thalweg.shared.errors import listing
from thalweg.shared.features.encoding import Bag, Category, Encoding
from thalweg.shared.features.roles import Plan
from thalweg.shared.features.statistics import Survey
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice

WIDE = 50  # levels


@dataclass(frozen=True)
class Diagnosis:
    plan: Plan
    survey: Survey
    encoding: Encoding
    free: Array  # by input

    def ridge(self, separated: bool) -> tuple[set[str], list[Notice]]:
        """The features that need one, and why. `separated`: the optimizer has found that the classes separate."""
        encoding, how = self.encoding, "a ridge of 1/rows"
        wide = [f.name for f in encoding.features if isinstance(f, Bag) or (isinstance(f, Category) and f.width > WIDE)]
        narrow = [feature for feature in encoding.features if feature.name not in wide]
        unknowns = self.free[0] + sum(self.free[encoding.spans[f.name]].sum() - isinstance(f, Category) for f in narrow)
        splitting = self._splitting_columns()
        if self.plan.traits.link == "sign":
            code, message = "ridge", f"A hinge loss needs a penalty, so all coefficients have {how}."
        elif separated or splitting:
            by = f" on {listing(splitting)}, which may give the target away" if splitting else ""
            what = "classes separate" if self.plan.traits.classifies else "zeros separate from the other rows"
            code, message = "separation", f"The {what}{by}. To keep coefficients finite, all have {how}."
        elif unknowns > self.survey.target.rows:
            code, message = "few_rows", f"There are more coefficients than rows, so all have {how}."
        else:
            pure = [name for name in self._columns_with_a_pure_level() if name not in wide]
            reasons = {
                f"Text, sparse input and columns of more than {WIDE} levels": wide,
                "Columns with a level that has no finite estimate": pure,
            }
            return {*wide, *pure}, [
                Notice(code="ridge", message=f"{who} have {how}: {listing(names)}.")
                for who, names in reasons.items()
                if names
            ]
        return set(encoding.spans), [Notice(code=code, message=message)]

    def _moves(self, name: str) -> bool:
        return name in self.encoding.spans and bool(self.free[self.encoding.spans[name]].any())

    def _splitting_columns(self) -> list[str]:
        """Numbers with a threshold that has the events on one side and the other rows on the other."""
        if self.encoding.response.target.positive is None or not self.free[0]:
            return []
        return [
            name
            for name, moments in self.survey.numbers.items()
            if self._moves(name)
            and 0 < moments.events < moments.rows
            and not moments.is_constant
            and (moments.highs[0] <= moments.lows[1] or moments.highs[1] <= moments.lows[0])
        ]

    def _rows_by_group(self) -> dict[str, Array]:
        """For each category, and each number as present or missing: [level, group of the target]."""
        groups = {f.name: self.survey.counts[f.name].sums[:, 1:] for f in self.encoding.categories}
        everything = self.survey.target
        for name, present in self.survey.numbers.items():
            if 0 < present.rows < everything.rows and not self.encoding.response.target.is_multiclass:
                counts = np.array([(part.rows - part.events, part.events) for part in (present, everything)])
                groups[name] = np.array([counts[0], counts[1] - counts[0]])
        return groups

    def _columns_with_a_pure_level(self) -> list[str]:
        is_log = self.plan.traits.link == "log"
        if not (is_log or self.encoding.response.target.classes):
            return []
        return [
            name
            for name, rows in self._rows_by_group().items()
            if self._moves(name) and not rows[:, int(is_log) :].all()
        ]

    def leaks(self) -> list[Notice]:
        """Columns that alone all but fix the target, where others are there to be fitted too."""
        target, found = self.survey.target, []
        if self.encoding.response.target.classes:
            for name, rows in self._rows_by_group().items():
                if target.rows >= 20 * len(rows) and (np.count_nonzero(rows, axis=1) == 1).all():
                    found.append(name)
        elif target.rows >= 20 and not target.is_constant:
            for name, moments in self.survey.numbers.items():
                if not moments.is_constant and abs(moments.products) > 0.9995 * math.sqrt(moments.squares) * math.sqrt(
                    target.squares
                ):
                    found.append(name)
        if not found or sum(map(self._moves, self.encoding.spans)) < 2:
            return []
        mend = "If it is not known when a prediction is needed, `exclude` it."
        return [Notice(code="leak", message=f"The target is all but given away by {listing(found)}. {mend}")]
