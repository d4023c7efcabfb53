"""From a job and its encoding to a problem for the optimizers, and from their answer back to a model."""

from dataclasses import dataclass

import numpy as np

from thalweg.shared.data.cells import label_of
from thalweg.shared.data.encoding import Category, Encoding
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.plan import Plan
from thalweg.shared.data.shards import Layout
from thalweg.shared.data.start import Start, start_of
from thalweg.shared.data.survey import Survey
from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.learn.losses import LOSSES
from thalweg.shared.learn.objective import Problem
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Transfer

_WIDE = 50  # levels
_HEAD = 512  # parameters in the full curvature matrix...
_HEAD_OF_NARROW_COLUMNS = 2048  # ...or more, since only there is collinearity found


@dataclass(frozen=True)
class Ingredients:
    plan: Plan
    survey: Survey
    encoding: Encoding
    layout: Layout
    parent: FittedModel | None


class Formulation:
    def __init__(self, ingredients: Ingredients, separated: bool = False) -> None:
        """`separated`: the optimizer has found that the classes separate."""
        self.plan, self.survey, self.encoding = ingredients.plan, ingredients.survey, ingredients.encoding
        self.layout, self.parent, self.spec = ingredients.layout, ingredients.parent, ingredients.plan.spec
        self.rows = self.survey.target.count
        self.start: Start = start_of(self.spec, self.encoding, self.parent)
        self.warnings = [*self.plan.warnings, *self.start.warnings]
        if left_out := self.plan.rows - self.rows:
            self._warn("missing_target", f"Rows without a target are left out: {left_out:,} of {self.plan.rows:,}.")
        self.free = ~self.start.frozen
        self.shown = np.ones(len(self.free), bool)
        self.shown[0] = self.spec.model.intercept
        self.reference: dict[str, str] = {}
        loss = LOSSES[self.plan.loss]
        self.scale = self.rows * loss.textbook_scale if self.spec.model.reduction == "sum" else 1.0
        self._hold_uninformed()
        self.l2, self.penalized = self._choose_penalty(separated)
        self._hold_references()
        self.problem = self._problem()

    @property
    def could_run_away(self) -> bool:
        """Whether separated classes would leave some coefficient without a finite estimate."""
        return self.problem.loss.binary and bool((self.problem.free & (self.problem.penalty == 0))[1:].any())

    def _warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))

    def _hold_uninformed(self) -> None:
        """What the rows say nothing about stays where it starts: at 0, or at the parent's value."""
        constant = []
        for feature in self.encoding.features:
            span = self.encoding.spans[feature.name]
            if isinstance(feature, Category):
                self.free[span] &= feature.means > 0
                continue
            # Without an intercept, a constant column can play its part.
            informed = (feature.spreads > 0) | ((feature.means != 0) & self.start.frozen[0])
            self.free[span] &= informed
            constant += [] if informed[0] else [feature.name]
        if constant:
            self._warn("constant_column", f"Columns that never vary cannot be fitted: {listing(constant)}.")

    def _choose_penalty(self, separated: bool) -> tuple[float, set[str]]:
        model, encoding = self.spec.model, self.encoding
        if model.l2 != "auto":
            return model.l2, set() if not model.l2 else set(
                encoding.spans if model.penalize is None else model.penalize
            )
        ridge, how = self.scale / self.rows, "a ridge of 1/rows"
        wide = [category.name for category in encoding.categories if len(category.levels) > _WIDE]
        narrow = [span for name, span in encoding.spans.items() if name not in wide]
        unknowns = self.free[0] + sum(self.free[span].sum() for span in narrow) - len(encoding.categories) + len(wide)
        splitting = self._splitting_columns()
        if separated or splitting:
            by = f" on {listing(splitting)}, which may give the target away" if splitting else ""
            self._warn("separation", f"The classes separate{by}. To keep coefficients finite, all have {how}.")
        elif unknowns > self.rows:
            self._warn("few_rows", f"There are more coefficients than rows, so all have {how}.")
        else:
            if wide:
                self._warn("ridge", f"Columns of more than {_WIDE} levels have {how}: {listing(wide)}.")
            if pure := [name for name in self._columns_with_a_pure_level() if name not in wide]:
                self._warn("ridge", f"Columns with a level that holds only one class have {how}: {listing(pure)}.")
            return ridge if wide or pure else 0.0, {*wide, *pure}
        return ridge, set(encoding.spans)

    def _splitting_columns(self) -> list[str]:
        """Numbers with a threshold that has the events on one side and the other rows on the other."""
        if self.encoding.target.positive is None or not self.free[0]:
            return []
        return [
            name
            for name, moments in self.survey.numbers.items()
            if self.free[self.encoding.spans[name].start]
            and 0 < moments.events < moments.count
            and not moments.is_constant
            and (moments.highs[0] <= moments.lows[1] or moments.highs[1] <= moments.lows[0])
        ]

    def _columns_with_a_pure_level(self) -> list[str]:
        if self.encoding.target.positive is None:
            return []
        groups = {name: levels.counts for name, levels in self.survey.levels.items()}
        for name, present in self.survey.numbers.items():
            absent = (self.rows - present.count, self.survey.target.events - present.events)
            groups[name] = np.array([(present.count, present.events), absent])
        return [
            name
            for name, counts in groups.items()
            if self.free[self.encoding.spans[name]].any()
            and ((counts[:, 0] > 0) & ((counts[:, 1] == 0) | (counts[:, 1] == counts[:, 0]))).any()
        ]

    def _hold_references(self) -> None:
        chosen = (self.parent.reference if self.parent else {}) | self.spec.reference
        base: slice | None = slice(0, 1) if self.spec.model.intercept else None  # what takes up a common shift
        for category in self.encoding.features:
            if not isinstance(category, Category):
                continue
            span = self.encoding.spans[category.name]
            level = label_of(chosen[category.name]) if category.name in chosen else category.levels[0]
            if level not in category.levels:
                known = suggest(str(level), map(str, category.levels))
                raise Invalid("unknown_level", f"`reference`: {category.name!r} has no level {level!r}. {known}")
            if category.name in self.penalized:
                continue
            if base is None:  # as in R, the first category stands in for the intercept
                base = span
                continue
            place, values = span.start + category.levels.index(level), self.start.coefficients
            if not (self.start.frozen[span].any() or self.start.frozen[base].any()):
                values[base] += values[place]
                values[span] -= values[place]
            self.free[place], self.shown[place] = False, values[place] != 0
            if level is not None:
                self.reference[category.name] = level

    def _problem(self) -> Problem:
        encoding, spec = self.encoding, self.spec
        penalty = np.zeros(len(self.free))
        for feature in encoding.features:
            if feature.name in self.penalized:
                span = encoding.spans[feature.name]
                penalty[span] = self.l2
                if not isinstance(feature, Category) and not spec.model.standardize:
                    penalty[span.start] = min(self.l2 / feature.scale / feature.scale, 1e150)
        head, head_columns = 1 + encoding.dense, 0
        for category in encoding.categories:
            levels = len(category.levels)
            if head + levels > (_HEAD_OF_NARROW_COLUMNS if levels <= _WIDE else _HEAD):
                break
            head, head_columns = head + levels, head_columns + 1
        with np.errstate(over="ignore", invalid="ignore"):  # refused with the first loss
            start = encoding.parameters(self.start.coefficients)
        return Problem(
            loss_name=self.plan.loss,
            rows=self.rows,
            scale=self.scale,
            penalty=penalty * (self.free | self.start.frozen),
            free=self.free,
            start=start,
            cold=self.parent is None and not spec.init,
            head=head,
            head_columns=head_columns,
            dense=1 + encoding.dense,
            small=self.layout.small,
            target_mean=self.survey.target.mean,
            target_variance=self.survey.target.squares / self.rows,
        )

    def hold_dependent(self, places: list[int]) -> None:
        if places:
            self.free = self.free.copy()
            self.free[places] = False
            self.problem = self.problem.but(free=self.free)
            names = listing(self.encoding.names[place] for place in places)
            self._warn("collinear", f"Combinations of earlier columns add nothing, and are not fitted: {names}.")

    def coefficients(self, parameters: Array) -> Array:
        return np.where(self.free, self.encoding.coefficients(parameters), self.start.coefficients)

    def model(self, parameters: Array) -> FittedModel:
        return FittedModel(
            encoding=self.encoding,
            coefficients=self.coefficients(parameters),
            shown=self.shown,
            reference=self.reference,
            written=self.spec.model_dump_json(exclude_unset=True),
        )

    def resolved_spec(self) -> JobSpec:
        """A spec that gives the same fit, with no `auto` left in it but the optimizer's name."""
        encoding, positive = self.encoding, self.encoding.target.positive
        penalized = [name for name in self.plan.features if name in self.penalized]
        some = penalized if 0 < len(penalized) < len(self.plan.features) else None
        return self.spec.model_copy(
            update={
                "features": list(self.plan.features),
                "categorical": [name for name, kind in self.plan.features.items() if kind == "category"],
                "positive": positive
                and (self.spec.positive if self.spec.positive is not None else (encoding.target.classes or [])[1]),
                "reference": self.reference,
                "model": self.spec.model.model_copy(
                    update={"loss": self.plan.loss, "l2": self.l2 if penalized else 0.0, "penalize": some}
                ),
                "shards": self.layout.shards,
            }
        )

    def transfer(self) -> Transfer | None:
        if not (self.parent and self.spec.warm_start):
            return None
        known = set(self.parent.encoding.names) - set(self.start.dropped)
        names = [name for name, shown in zip(self.encoding.names, self.shown, strict=True) if shown]
        return Transfer(
            parent=self.spec.warm_start.model,
            carried=[name for name in names if name in known],
            added=[name for name in names if name not in known],
            dropped=self.start.dropped,
        )
