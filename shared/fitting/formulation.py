"""From a job and its encoding to a problem for the optimizers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.features.encoding import Category, Encoding, Number
from thalweg.shared.features.roles import Plan
from thalweg.shared.features.statistics import Survey
from thalweg.shared.fitting.diagnosis import WIDE, Diagnosis
from thalweg.shared.fitting.start import Start, start_of
from thalweg.shared.learn.form import Form, random_parameters
from thalweg.shared.learn.objective import Constant, Problem
from thalweg.shared.limits import enforce
from thalweg.shared.models.model import FittedModel
from thalweg.shared.records import Array
from thalweg.shared.shards.layout import Layout
from thalweg.shared.spec.base import Notice
from thalweg.shared.tables.cells import label_of

_HEAD = 512  # inputs in the full curvature matrix...
_HEAD_OF_NARROW_COLUMNS = 2048  # ...or more, since only there is collinearity found


@dataclass(frozen=True)
class FitContext:
    plan: Plan
    survey: Survey
    encoding: Encoding
    layout: Layout
    sparse_entries: float
    parent: FittedModel | None

    @cached_property
    def form(self) -> Form:
        model, target = self.plan.spec.model, self.encoding.response.target
        is_network = model.type == "mlp"
        form = Form(
            loss_name=self.plan.loss,
            shape=model.shape(self.plan.loss),
            inputs=self.encoding.inputs,
            hidden=model.hidden if is_network else [],
            outputs=target.outputs,
            activation=model.activation,
            dropout=model.dropout,
            output_scale=self.spread or 1.0 if is_network and self.plan.traits.link == "identity" else 1.0,
        )
        enforce("parameters", form.size, f"The model would have {form.size:,} parameters")
        return form

    @property
    def spread(self) -> float:
        return math.sqrt(self.survey.target.variance)

    @property
    def entries(self) -> float:
        """Inputs that a row has, on average."""
        return 1 + self.layout.dense + self.layout.coded + self.sparse_entries / self.survey.target.rows

    def parameters(self, layers: list[Array]) -> Array:
        """From layers as a model stores them to the optimizers' vector."""
        with np.errstate(over="ignore", invalid="ignore"):  # refused with the first loss
            layers = [self.encoding.parameters(layers[0]), *layers[1:]]
        return np.concatenate([*(layer.ravel() for layer in layers[:-1]), layers[-1].ravel() / self.form.output_scale])

    def layers(self, parameters: Array) -> list[Array]:
        first, *later = self.form.layers(parameters)
        layers = [self.encoding.coefficients(first), *later]
        return [*layers[:-1], layers[-1] * self.form.output_scale]


class Formulation:
    def __init__(self, context: FitContext, constant: Constant, separated: bool, is_pulled: bool) -> None:
        """`separated`: the optimizer has found that the classes separate. `is_pulled`: towards a parent."""
        self.context, self.constant, self.is_pulled = context, constant, is_pulled
        self.plan, self.encoding, self.form = context.plan, context.encoding, context.form
        self.spec, target = self.plan.spec, context.survey.target
        self.scale = 1.0
        if self.spec.model.reduction == "sum":  # textbooks write squared loss without the half
            self.scale = target.weight * (2 if self.plan.loss == "squared" else 1)
        self.start: Start = start_of(self.plan, self.encoding, self._fresh_layers(), context.parent)
        self.warnings = [*self.plan.warnings, *self.start.warnings]
        if left_out := context.survey.offered - target.rows:
            what = "a target" if self.spec.weight is None else "a target or with a weight of 0"
            self._warn(
                "missing_target", f"Rows without {what} are left out: {left_out:,} of {context.survey.offered:,}."
            )
        self.free = np.asarray(~self.start.frozen[0].all(axis=1))  # by input
        self.shown = np.ones(len(self.free), bool)
        self.shown[0] = self.spec.model.intercept
        self.reference: dict[str, str] = {}
        self._hold_uninformed()
        diagnosis = Diagnosis(self.plan, context.survey, self.encoding, self.free)
        self.warnings += diagnosis.leaks()
        self.l2, self.penalized = self._choose_penalty(diagnosis, separated)
        if not self.form.hidden:
            self._hold_references()

    def _warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))

    def _fresh_layers(self) -> list[Array]:
        form, context = self.form, self.context
        if not (form.hidden or self.spec.init == "random"):
            return [np.zeros(form.shapes[0])]
        # The mean squared length of a row, as the shards hold it.
        squares = sum(
            (f.spreads[0] ** 2 + (f.means[0] - f.centre) ** 2) / f.scale**2
            if isinstance(f, Number)
            else np.sum(f.spreads**2 + f.means**2)
            for f in self.encoding.features
        )
        parameters = random_parameters(form, self.spec.seed, float(squares))
        if form.hidden:
            form.layers(parameters)[-1][0] = self.constant.margins / form.output_scale
        return context.layers(parameters)

    def _hold_uninformed(self) -> None:
        """What the rows say nothing about stays where it starts: at 0, or at the parent's value."""
        constant = []
        for feature in self.encoding.features:
            span = self.encoding.spans[feature.name]
            # Without an intercept, a constant column can play its part.
            stands_in = self.start.frozen[0][0].all() or not isinstance(feature, Number)
            informed = (feature.spreads > 0) | ((feature.means != 0) & stands_in)
            self.free[span] &= informed
            if self.context.parent is None and (self.form.hidden or self.spec.init == "random"):
                self.start.layers[0][0] += (feature.means * ~informed) @ self.start.layers[0][span]
                self.start.layers[0][span][~informed] = 0
            constant += [feature.name] if isinstance(feature, Number) and not informed[0] else []
        if constant:
            self._warn("constant_column", f"Columns that never vary cannot be fitted: {listing(constant)}.")

    def _choose_penalty(self, diagnosis: Diagnosis, separated: bool) -> tuple[float, set[str]]:
        model, features = self.spec.model, self.encoding.features
        named = {
            f.name
            for f in features
            if model.penalize is None or f.name in model.penalize or f.term.column in model.penalize
        }
        if model.l2 != "auto" or model.l1 or self.is_pulled or self.form.hidden:
            l2 = 0.0 if model.l2 == "auto" else model.l2
            return l2, named if l2 or model.l1 else set()
        penalized, warnings = diagnosis.ridge(separated)
        self.warnings += warnings
        return self.scale / self.context.survey.target.rows if penalized else 0.0, penalized

    def _hold_references(self) -> None:
        parent = self.context.parent
        chosen = (parent.reference if parent else {}) | self.spec.reference
        base: slice | None = slice(0, 1) if self.spec.model.intercept else None  # what takes up a common shift
        values, frozen = self.start.layers[0], self.start.frozen[0]
        for category in self.encoding.features:
            if not isinstance(category, Category):
                continue
            span = self.encoding.spans[category.name]
            level = label_of(chosen[category.name]) if category.name in chosen else category.levels[0]
            if level not in category.levels and category.name in self.spec.reference:
                known = suggest(str(level), map(str, category.levels))
                raise Invalid("unknown_level", f"`reference`: {category.name!r} has no level {level!r}. {known}")
            level = level if level in category.levels else category.levels[0]
            if category.name in self.penalized or (self.is_pulled and category.name not in chosen):
                continue
            if base is None:  # as in R, the first category stands in for the intercept
                base = span
                continue
            place = span.start + category.levels.index(level)
            if not (frozen[span].any() or frozen[base].any()):
                values[base] += values[place]
                values[span] -= values[place].copy()
            self.free[place], self.shown[place] = False, values[place].any()
            if level is not None:
                self.reference[category.name] = level

    def hold_dependent(self, inputs: list[int]) -> None:
        if inputs:
            self.free[inputs] = False
            names = listing(self.encoding.names[place] for place in inputs)
            self._warn("collinear", f"Combinations of earlier columns add nothing, and are not fitted: {names}.")

    def _by_parameter(self, by_input: Array, later: float) -> Array:
        """Spread over the first layer's outputs. Later layers' weights get `later`, and their biases 0."""
        vector = np.zeros(self.form.size)
        first, *rest = self.form.layers(vector)
        first[:] = by_input[:, None]
        for layer in rest:
            layer[1:] = later
        return vector

    def _strengths(self, pull: float) -> tuple[Array, Array, Array]:
        """By input, in the shards' coordinates: l2, l1, and the pull."""
        model, parent = self.spec.model, self.context.parent
        l2, l1, pulls = np.zeros((3, self.encoding.inputs))
        before = {number.name: number for number in parent.encoding.numbers} if parent else {}
        pulls[1:] = pull
        for feature in self.encoding.features:
            span = self.encoding.spans[feature.name]
            if feature.name in self.penalized:
                l2[span], l1[span] = self.l2, model.l1
            if isinstance(feature, Number):
                unit = 1.0 if model.standardize else min(1 / feature.scale, 1e75)  # of the objective's own coordinate
                l2[span.start] *= unit**2
                l1[span.start] *= unit
                theirs = before.get(feature.name)
                ratio = (
                    min(theirs.spreads[0] / feature.scale, 1e75)
                    if theirs and theirs.spreads[0] and model.standardize
                    else unit
                )
                pulls[span.start] *= ratio**2
        counted = self.free | self.start.frozen[0].all(axis=1)
        return l2 * counted, l1 * counted, pulls * self.free

    def problem(self, pull: float = 0.0) -> Problem:
        context, encoding = self.context, self.encoding
        start = context.parameters(self.start.layers)
        by_input = self._strengths(pull)
        l2, l1 = self._by_parameter(by_input[0], self.l2), self._by_parameter(by_input[1], 0.0)
        anchor, least = np.zeros(len(start)), 0.0
        if pull:  # two springs on one parameter are one spring, to a point between
            pulls = self._by_parameter(by_input[2], pull)
            if self.start.head == "new":
                self.form.layers(pulls)[-1][:] = 0
            share = pulls / np.maximum(l2 + pulls, 1e-300)
            l2, anchor, least = l2 + pulls, share * start, float((l2 * share) @ start**2) / 2
        free = np.concatenate(
            [
                (self.free[:, None] & ~self.start.frozen[0]).ravel(),
                *(~frozen.ravel() for frozen in self.start.frozen[1:]),
            ]
        )
        head = 1 + encoding.dense
        for feature in encoding.ordered[len(encoding.numbers) :]:
            if head + feature.width > (_HEAD_OF_NARROW_COLUMNS if feature.width <= WIDE else _HEAD):
                break
            head += feature.width
        return Problem(
            form=self.form,
            rows=context.survey.target.rows,
            scale=self.scale,
            l2=l2,
            anchor=anchor,
            l1=l1,
            least_penalty=least,
            free=free,
            start=start,
            cold=context.parent is None and not self.spec.init,
            head=head,
            dense=1 + encoding.dense,
            small=context.layout.small,
            scattered=context.layout.scattered,
            entries=context.entries,
            means=encoding.means,
            mean_squares=encoding.means**2 + encoding.spreads**2,
            constant=self.constant,
            target_mean=context.survey.target.mean,
            target_spread=context.spread,
        )
