"""Which column plays which role in a job, and whether it can.

This needs only the dataset's profile, so the API refuses a bad job when it is submitted.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ValidationError

from thalweg.shared.errors import Invalid, suggest
from thalweg.shared.features.compatibility import check_response
from thalweg.shared.features.encoding import INTERCEPT
from thalweg.shared.features.targets import check_numbers, check_size, resolve_target, stray_cell
from thalweg.shared.features.term import CalendarPart, Response, Split, Target, Term
from thalweg.shared.limits import enforce, over_limit
from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import Column, ColumnType
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.losses import LOSSES, Loss
from thalweg.shared.spec.optimizer import Validation
from thalweg.shared.tables.profile import is_identifier

_LEAST_ROWS_TO_HOLD_OUT = 100
# Days that times must span before a part of the calendar can be told from the trend.
_CALENDAR: dict[CalendarPart, float] = {"month": 360, "weekday": 14, "hour": 2}


@dataclass(frozen=True)
class Plan:
    spec: JobSpec  # as written, with what it inherits
    loss: str
    response: Response
    target_is_number: bool
    terms: list[Term]
    factors: list[Term]  # of the interactions
    validation: Validation | None
    warnings: list[Notice]

    @property
    def traits(self) -> Loss:
        return LOSSES[self.loss]

    def split(self, inside: bool) -> Split | None:
        if not (self.validation and (share := self.validation.fraction)):
            return None
        seed, fold = self.spec.seed if self.validation.seed is None else self.validation.seed, self.validation.fold
        return Split(seed=seed, start=fold * share, stop=(fold + 1) * share, inside=inside)


def plan_job(own: JobSpec, profile: list[Column], rows: int, parent: FittedModel | None) -> Plan:
    columns = {column.name: column for column in profile}
    spec = _inherit(own, parent, set(columns)) if parent else own
    _check_columns(spec, columns)
    warnings: list[Notice] = []
    loss, target = "squared", Target(name=None)
    if spec.model.type != "tsne":
        if spec.target is None:
            raise Invalid("no_target", "`target` is required, as the parent model has none.")
        parent_loss = parent.loss if parent and parent.encoding.response.target.name == spec.target else None
        loss, target = resolve_target(spec, columns[spec.target], rows, parent_loss, warnings)
    response = Response(target=target, weight=spec.weight, offset=spec.offset, exposure=spec.exposure)
    check_response(response, columns, loss)
    kinds = _Kinds(spec, columns, rows, parent)
    terms = [term for name in kinds.features(warnings) for term in kinds.terms_of(name)]
    factors = [kinds.terms_of(name)[0] for name in dict.fromkeys(name for names in spec.interactions for name in names)]
    if wide := [term.name for term in factors if term.kind in ("text", "sparse")]:
        raise Invalid("bad_interaction", f"`interactions`: {wide[0]!r} is neither a number nor a category.")
    numbers = sum(term.is_numeric for term in terms)
    enforce("numeric_features", numbers, f"The job has {numbers:,} numeric features")
    if not (terms or factors) and not (spec.model.intercept and spec.model.type == "linear"):
        raise Invalid("no_features", "There are no features, and so there is nothing to fit.")
    _check_coefficient_names(spec, terms + factors)
    validation = spec.validation
    if validation is None and spec.model.type == "mlp" and rows >= _LEAST_ROWS_TO_HOLD_OUT:
        validation = Validation(fraction=max(min(0.1, 50_000 / rows), 0.01))
    if validation and validation.fraction == 0:
        validation = None
    if spec.stop.patience and not validation:
        raise Invalid("no_validation", "`stop.patience` needs rows to validate on. Set `validation`.")
    is_number = target.name is not None and columns[target.name].type == "number"
    return Plan(spec, loss, response, is_number, terms, factors, validation, warnings)


def _inherit(own: JobSpec, parent: FittedModel, columns: set[str]) -> JobSpec:
    theirs = parent.written_spec
    if "type" in own.model.model_fields_set and own.model.type != theirs.model.type:
        raise Invalid(
            "unfit_parent", f"The parent's type is {theirs.model.type}, so it cannot start a {own.model.type} model."
        )
    try:
        spec = own.inheriting(theirs, columns)
    except ValidationError as error:
        causes = "; ".join(str(cause["msg"]).removeprefix("Value error, ") for cause in error.errors())
        raise Invalid("unfit_parent", f"With what the job inherits from its parent, {causes}.") from None
    if (spec.model.hidden, spec.model.activation) != (theirs.model.hidden, theirs.model.activation):
        raise Invalid(
            "unfit_parent",
            f"The parent's hidden layers are {theirs.model.hidden} of {theirs.model.activation}; keep them.",
        )
    return spec


def _check_columns(spec: JobSpec, columns: dict[str, Column]) -> None:
    apart = {field: getattr(spec, field) for field in ("target", "weight", "offset", "exposure")}
    inputs = {"features": spec.features or [], "interactions": [name for names in spec.interactions for name in names]}
    named = {field: [name] for field, name in apart.items() if name is not None} | inputs
    named |= {field: list(getattr(spec, field)) for field in ("exclude", "categorical", "text", "bins")}
    named |= {"model.penalize": spec.model.penalize or [], "reference": list(spec.reference)}
    for field, names in named.items():
        for name in names:
            is_part = field in ("reference", "model.penalize") and name.rpartition(".")[2] in _CALENDAR
            if name not in columns and not is_part:
                raise Invalid("unknown_column", f"`{field}`: there is no column {name!r}. {suggest(name, columns)}")
            if field in inputs and (role := next((role for role in apart if apart[role] == name), None)):
                raise Invalid("target_as_feature", f"The {role} {name!r} cannot be among the `{field}`.")


class _Kinds:
    def __init__(self, spec: JobSpec, columns: dict[str, Column], rows: int, parent: FittedModel | None) -> None:
        self.spec, self.columns, self.rows = spec, columns, rows
        self.inherited = parent.encoding.reads if parent else {}
        self.parents_terms = {feature.name for feature in parent.encoding.features} if parent else set()
        self.asked: dict[str, ColumnType] = dict.fromkeys(spec.categorical, "category")
        self.asked.update((name, "text") for name in spec.text)

    def features(self, warnings: list[Notice]) -> list[str]:
        spec = self.spec
        unwanted = {spec.target, spec.weight, spec.offset, spec.exposure, *spec.exclude}
        names = [
            name
            for name in dict.fromkeys(self.columns if spec.features is None else spec.features)
            if name not in unwanted
        ]
        if spec.features is not None:
            return names
        keys = [
            name
            for name in names
            if name not in self.asked and name not in self.inherited and self._is_key(self.columns[name])
        ]
        for name in keys:
            message = f"Column {name!r} is left out, as nearly every row has its own value."
            warnings.append(Notice(code="key_left_out", message=f"{message} To use it, name it in `features`."))
        return [name for name in names if name not in keys]

    def terms_of(self, name: str) -> list[Term]:
        column = self.columns[name]
        if name in self.spec.bins:
            check_numbers(column, "A column in `bins`")
            return [Term(name=name, kind="category", column=name, edges=self.spec.bins[name])]
        terms = [Term(name=name, kind=self._kind_of(column), column=name, date_format=column.date_format)]
        days = (column.max or 0) - (column.min or 0)
        for part, least_days in _CALENDAR.items() if terms[0].kind == "datetime" else []:
            varies = days >= least_days and (part != "hour" or not column.whole)
            if varies or f"{name}.{part}" in self.parents_terms:
                terms.append(Term(name=f"{name}.{part}", kind="category", column=name, calendar=part))
        return terms

    def _kind_of(self, column: Column) -> ColumnType:
        name, before = column.name, self.inherited.get(column.name)
        is_code = column.type == "number" and column.whole and is_identifier(name) and not self._is_key(column)
        kind = self.asked.get(name) or (before if before in ("category", "text") else None)
        kind = kind or ("category" if is_code and not before else None)
        if kind and column.type == "sparse":
            raise Invalid("column_changed_type", f"Column {name!r} is sparse, and cannot be read as {kind}.")
        if kind is None and column.stray:
            raise stray_cell(column, "Mend the cell, or name the column in `categorical` or `exclude`.")
        kind = kind or (before or column.type if column.missing == self.rows else column.type)
        if before and before != kind and name not in self.asked:
            message = f"Column {name!r} is a {column.type} here, but a {before} in the parent model."
            raise Invalid("column_changed_type", f"{message} Mend it, or name it in `categorical` or `exclude`.")
        if kind == column.type == "category" and column.distinct is None:
            raise over_limit("levels", f"Column {name!r} has too many distinct values", "Leave it out.")
        check_size(column)
        return kind

    def _is_key(self, column: Column) -> bool:
        present = self.rows - column.missing
        nearly_unique = column.distinct is None or column.distinct > 0.9 * present
        if column.type == "category":
            return nearly_unique and present >= 10 and not column.stray
        if not (column.type == "number" and column.whole and is_identifier(column.name) and nearly_unique):
            return False
        assert column.min is not None and column.max is not None
        # A name that we made up, or "index", may well stand above a measurement.
        return column.name.lower().endswith("id") or column.max - column.min + 1 == self.rows == column.distinct


def _check_coefficient_names(spec: JobSpec, terms: list[Term]) -> None:
    """Levels are known only once the rows are read; here, a name must at least belong to a feature."""
    known = {term.name for term in terms} | ({INTERCEPT} if spec.model.intercept else set())
    layers = [f"layer{place}" for place in range(len(spec.model.hidden) + 1 if spec.model.type == "mlp" else 1)]
    has_indices = any(term.kind == "sparse" for term in terms)
    for field, names in (
        ("init", spec.init if isinstance(spec.init, dict) else []),
        ("freeze", set(spec.freeze) - set(layers)),
    ):
        for name in names:
            stems = {name, *(name[: mark.start()] for mark in re.finditer(r"[=:\[]", name))}
            if not stems & known and not (has_indices and name.isdigit()):
                raise unknown_coefficient(field, name, [*known, *layers])


def unknown_coefficient(field: str, name: str, known: Iterable[str]) -> Invalid:
    return Invalid("unknown_coefficient", f"`{field}`: there is no coefficient {name!r}. {suggest(name, known)}")
