"""Fitting a linear model or a network."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from thalweg.shared.features.encoder import class_shares
from thalweg.shared.fitting import results
from thalweg.shared.fitting.formulation import FitContext, Formulation
from thalweg.shared.fitting.start import transfer_of
from thalweg.shared.fitting.training import Outcome
from thalweg.shared.learn.constant import best_constant, rows_for_constants, shares_of_classes
from thalweg.shared.learn.form import Form
from thalweg.shared.learn.inference import dependent_inputs
from thalweg.shared.learn.metrics import metrics_of
from thalweg.shared.learn.objective import Objective
from thalweg.shared.learn.pull import best_pull
from thalweg.shared.learn.rounds import Score, Sums
from thalweg.shared.learn.solvers.auto.solver import Auto
from thalweg.shared.learn.solvers.descent import Descent, Position
from thalweg.shared.learn.solvers.textbook import Textbook
from thalweg.shared.models.evaluating import HeldOut
from thalweg.shared.records import Array
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.progress import Metrics

_MOST_PARAMETERS_IN_HISTORY = 16
_MOST_STORED_VALUES = 2**23


class Supervised:
    def __init__(self, context: FitContext, cache: ShardCache, separated: bool) -> None:
        self.context, self.form = context, context.form
        plan, encoding, target = context.plan, context.encoding, context.survey.target
        self.mean_weight = target.weight / target.rows
        means, class_weights = class_shares(encoding, context.survey), None
        if plan.spec.model.class_weight:
            shares = shares_of_classes(means)
            class_weights, means = 1 / (len(shares) * shares), np.full(len(means), 1 / len(shares))
        self.shards = cache.shards(
            context.survey,
            encoding,
            context.layout,
            (np.ones(1) if class_weights is None else class_weights) / self.mean_weight,
        )
        self.held_out = None
        if plan.validation:
            held = (
                ShardCache.of(cache.runner, plan.validation.dataset)
                if plan.validation.dataset
                else replace(cache, split=plan.split(inside=True))
            )
            self.held_out = HeldOut(held, encoding, plan.loss, class_weights)
        has_offset = encoding.response.has_offset
        self.for_constants = rows_for_constants(self.form, self.shards, means, has_offset)
        constant = best_constant(self.form, self.for_constants, means, context.spread, has_offset)
        pull = self._asked_pull()
        self.formulation = formulation = Formulation(context, constant, separated, is_pulled=pull != 0)
        if pull is None:
            pull = best_pull(formulation.problem, self.shards)
        self.problem = formulation.problem(pull)
        if not self.form.hidden and len(dependent := dependent_inputs(Objective(self.problem, self.shards))):
            formulation.hold_dependent(dependent.tolist())
            self.problem = formulation.problem(pull)
        self.rule = self._rule()
        self.descent = Descent(self.rule, partial(self.held_out.loss, self.form) if self.held_out else None)
        self.spec, self.warnings, self.transfer = results.resolved_spec(formulation, pull), formulation.warnings, None
        if context.parent and plan.spec.warm_start:
            start = formulation.start
            self.transfer = transfer_of(
                plan.spec.warm_start.model,
                context.parent,
                encoding,
                start.sources,
                formulation.shown,
                start.head,
                list(start.absent),
            )

    def _asked_pull(self) -> float | None:
        """None where the rows are to choose it."""
        parent, asked = self.context.parent, self.context.plan.spec.warm_start
        if not (parent and asked):
            return 0.0
        if asked.pull not in ("auto", None):
            return float(asked.pull)
        # A network is kept near its parent by stopping early.
        return None if (asked.pull == "auto" or self._is_transfer()) and not self.form.hidden else 0.0

    def _is_transfer(self) -> bool:
        parent = self.context.parent
        return parent is not None and 2 * self.context.survey.target.rows < parent.rows

    def _rule(self) -> Auto | Textbook:
        spec, objective = self.context.plan.spec, Objective(self.problem, self.shards)
        if spec.optimizer.name == "auto" and not self.form.hidden:
            return Auto(objective, spec.stop, self._inherited_secants())
        parent = self.context.parent
        is_refit = parent and parent.loss == self.form.loss_name and self.formulation.start.head == "carried"
        rule = Textbook(objective, spec, parent.refit if parent and is_refit and not self._is_transfer() else None)
        if self.form.hidden and self.held_out and not spec.stop.patience:
            rule.limits = rule.limits.model_copy(update={"patience": max((rule.limits.max_epochs or 0) / 3, 10)})
        return rule

    def _inherited_secants(self) -> Array | None:
        """For a refit of the same objective. Inputs that are new have no part in them."""
        parent, sources = self.context.parent, self.formulation.start.sources
        is_same = (
            parent and parent.loss == self.form.loss_name and self.form.is_plain and not self.formulation.is_pulled
        )
        if not (parent and is_same and parent.secants is not None):
            return None
        return np.asarray(
            parent.secants[:, :, sources] * ((sources >= 0) & self.problem.free) * np.array([[1], [self.problem.scale]])
        )

    def _runs_away(self, position: Position) -> bool:
        problem, state = self.problem, position.state
        if not (state.runs_away or state.at.separates) or self.form.loss.link == "sign":
            return False
        return bool((problem.free & (problem.l2 == 0) & (problem.l1 == 0))[self.form.outputs :].any())

    def needs_a_ridge(self, position: Position) -> bool:
        spec, formulation = self.context.plan.spec, self.formulation
        is_open = (
            spec.model.l2 == "auto" and spec.optimizer.name == "auto" and not (spec.model.l1 or formulation.is_pulled)
        )
        return is_open and self._runs_away(position)

    def named(self, parameters: Array) -> dict[str, float] | None:
        shown = self.formulation.shown
        if not self.form.is_plain or np.count_nonzero(shown) > _MOST_PARAMETERS_IN_HISTORY:
            return None
        (layer,) = results.layers_of(self.formulation, self.problem, parameters)
        return {self.context.encoding.names[place]: float(layer[place, 0]) for place in np.flatnonzero(shown)}

    def finish(self, position: Position, stop_reason: str) -> Outcome:
        warnings = self.warnings + self.descent.rule.review(position.state, stop_reason)
        if self._runs_away(position):
            message = "The classes separate, so some coefficients grow without end. Give `model.l2` a positive value."
            warnings.append(Notice(code="separation", message=message))
        parameters = position.state.at.parameters
        if position.best and (self.form.hidden or self.descent.limits.patience):
            parameters = position.best.parameters
        sums = self.shards.ask(Score(form=self.form, parameters=parameters))
        metrics = self._metrics(parameters, sums)
        if "validation" in metrics and _overfits(metrics, metrics["validation"]):
            losses = (
                f"{metrics['loss']:.3g} on the training rows, but {metrics['validation']['loss']:.3g} on the others"
            )
            warnings.append(
                Notice(code="overfitting", message=f"The loss is {losses}. Raise `model.l2`, or use fewer features.")
            )
        model = results.model_of(self.formulation, self.problem, parameters)
        warm_state = self.rule.warm_state(cast("Any", position.state), _is_worse_held_out(metrics))
        model = model.replace(**warm_state._asdict())
        if stop_reason == "converged" and not self._runs_away(position):
            pearson = float(sums["errors"][2]) if "errors" in sums else 0.0
            model = model.replace(
                uncertainty=results.uncertainty_of(
                    self.formulation, Objective(self.problem, self.shards), parameters, pearson
                )
            )
        return Outcome(model, metrics, warnings)

    def _metrics(self, parameters: Array, sums: Sums) -> Metrics:
        target = self.context.survey.target
        beside: dict[str, tuple[Form, Array]] = {"constant": (self.form.constant(), self.problem.constant.margins)}
        if self.transfer and self.transfer.head == "carried" and not self.spec.init:
            beside["parent"] = self.form, self.problem.start
        metrics = {"rows": target.rows, **metrics_of(self.form, sums, target.variance, self.mean_weight)}
        for name, (form, other) in beside.items():
            shards = self.for_constants if name == "constant" else self.shards
            metrics[name] = metrics_of(
                form, shards.ask(Score(form=form, parameters=other)), target.variance, self.mean_weight
            )
        if rows := self.held_out:
            others = {name: rows.metrics(*model) for name, model in beside.items()}
            metrics["validation"] = {"rows": rows.target.rows, **rows.metrics(self.form, parameters), **others}
        return metrics


def _is_worse_held_out(metrics: Metrics) -> bool:
    return bool(metrics.get("validation", {}).get("loss", 0) > 1.25 * metrics.get("loss", math.inf))


def _overfits(training: Metrics, validation: Metrics) -> bool:
    """Over half of what the model gains on the constant one does not carry over to new rows."""
    if validation["rows"] < 20 or not all("loss" in part for part in (validation, validation["constant"])):
        return False
    gained, kept = training["constant"]["loss"] - training["loss"], validation["constant"]["loss"] - validation["loss"]
    return bool(kept < gained / 2 and _is_worse_held_out(training) and gained > 0.2 * training["constant"]["loss"])
