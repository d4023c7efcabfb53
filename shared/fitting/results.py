"""From an optimizer's answer back to a model, in the user's terms."""

import math

import numpy as np

from thalweg.shared.features.roles import Plan
from thalweg.shared.fitting.formulation import Formulation
from thalweg.shared.learn.inference import covariance_root
from thalweg.shared.learn.objective import Objective, Problem
from thalweg.shared.learn.solvers.curvature import affords_hessian, centred_inputs
from thalweg.shared.models.model import FittedModel, Uncertainty
from thalweg.shared.records import Array
from thalweg.shared.shards.layout import Layout
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.tables.cells import label_of, sorted_labels

_MOST_PARAMETERS_WITH_ERRORS = 500


def layers_of(formulation: Formulation, problem: Problem, parameters: Array) -> list[Array]:
    """What did not move is exactly what it was."""
    start, form = formulation.start, problem.form
    layers = formulation.context.layers(parameters)
    unmoved = [~free for free in form.layers(problem.free)]
    if (start.layers[0][1:] != layers[0][1:])[~unmoved[0][1:]].any():
        unmoved[0][0] &= not any(number.centre for number in formulation.encoding.numbers)
    layers = [np.where(held, before, now) for held, before, now in zip(unmoved, start.layers, layers, strict=True)]
    if form.outputs > 1 and not form.hidden:
        # No row sees what all classes have in common. As in statsmodels, the first class is then the reference;
        # but classes that are kept from a parent are kept relative to the mean of the others.
        loose = centred_inputs(problem) > 0
        if start.absent:
            layers[0][loose] += (start.layers[0] - layers[0])[loose].mean(axis=1, keepdims=True)
        else:
            loose &= problem.l2.reshape(form.shapes[0])[:, 0] == 0
            layers[0][loose] -= layers[0][loose, :1]
    return layers


def model_of(formulation: Formulation, problem: Problem, parameters: Array) -> FittedModel:
    layers, classes = layers_of(formulation, problem, parameters), formulation.encoding.response.target.classes
    if classes and (absent := formulation.start.absent):
        columns = dict(zip(classes, layers[-1].T, strict=True)) | absent
        by_label = {str(label_of(label)): label for label in columns}
        classes = [by_label[label] for label in sorted_labels(set(by_label))]
        layers[-1] = np.column_stack([columns[label] for label in classes])
    return FittedModel(
        encoding=formulation.encoding,
        layers=layers,
        shown=formulation.shown,
        reference=formulation.reference,
        loss=problem.form.loss_name,
        shape=problem.form.shape,
        classes=classes,
        rows=problem.rows,
        written=formulation.spec.model_dump_json(exclude_unset=True),
    )


def uncertainty_of(
    formulation: Formulation, objective: Objective, parameters: Array, pearson: float
) -> Uncertainty | None:
    """Where the fit is one of maximum likelihood. `pearson` sums the squared Pearson residuals."""
    problem, form = objective.problem, objective.form
    is_plain_fit = not (
        problem.l2.any()
        or problem.has_l1
        or form.hidden
        or formulation.start.absent
        or formulation.spec.model.class_weight
    )
    if not (is_plain_fit and form.loss.likelihood and affords_hessian(problem, _MOST_PARAMETERS_WITH_ERRORS)):
        return None
    estimated = problem.free.copy()
    if form.outputs > 1:
        estimated[:: form.outputs] = False
    freedom = problem.rows - int(estimated.sum())
    if freedom <= 0 or not estimated.any():
        return None
    is_known = form.loss.likelihood == "known dispersion"
    dispersion = problem.rows / formulation.context.survey.target.weight if is_known else pearson / freedom
    spread = covariance_root(objective, parameters, estimated).reshape(form.inputs, -1)
    in_units = formulation.encoding.coefficients(spread).reshape(form.inputs, form.outputs, -1)
    errors = np.linalg.norm(in_units, axis=2) * math.sqrt(dispersion * problem.scale / problem.rows)
    if not np.isfinite(errors).all():
        return None
    return Uncertainty(
        std_errors=errors * estimated.reshape(errors.shape), degrees_of_freedom=None if is_known else freedom
    )


def resolved_columns(plan: Plan, layout: Layout) -> JobSpec:
    plain = [term for term in plan.terms + plan.factors if not (term.edges or term.calendar)]
    return plan.spec.model_copy(
        update={
            "features": list(dict.fromkeys(term.column for term in plan.terms)),
            "categorical": list(dict.fromkeys(term.name for term in plain if term.kind == "category")),
            "text": [term.name for term in plain if term.kind == "text"],
            "validation": plan.validation or plan.spec.validation,
            "shards": layout.shards,
        }
    )


def resolved_spec(formulation: Formulation, pull: float) -> JobSpec:
    """A spec that gives the same fit, with no `auto` left in it but the optimizer's name."""
    plan, spec, target = formulation.plan, formulation.spec, formulation.encoding.response.target
    model = {"loss": plan.loss, "l2": formulation.l2}
    if (
        spec.model.l2 == "auto"
        and 0 < len(formulation.penalized) < len(formulation.encoding.features)
        and not spec.model.l1
    ):
        model["penalize"] = [name for name in formulation.encoding.spans if name in formulation.penalized]
    if plan.traits.setting:
        model[plan.traits.setting[0]] = spec.model.shape(plan.loss)
    return resolved_columns(plan, formulation.context.layout).model_copy(
        update={
            "positive": target.classes[1]
            if target.positive and target.classes and spec.positive is None
            else spec.positive,
            "reference": formulation.reference,
            "model": spec.model.model_copy(update=model),
            "warm_start": spec.warm_start and spec.warm_start.model_copy(update={"pull": pull}),
        }
    )
