"""Translates the expression of a linear model with one output to SQL, for SQLite and PostgreSQL."""

import re

from thalweg.shared.features.expressions import Bin, LabelColumn, Labels, LookUp, NumberColumn
from thalweg.shared.learn.expressions import (
    Add,
    Apply,
    Coalesce,
    Constant,
    Dot,
    Element,
    Expression,
    IsMissing,
    Multiply,
    Stack,
)
from thalweg.shared.models.exports.refusals import unexportable, untranslatable
from thalweg.shared.models.model import FittedModel

_FUNCTIONS = {
    "exp": "EXP({})",
    "log": "LN({})",
    "sigmoid": "(0.5 + 0.5 * TANH({} / 2))",  # tanh never overflows, whereas PostgreSQL's exp raises an error
    "tanh": "TANH({})",
}
_TERMS_PER_SUM = 50  # SQLite limits how deep an expression may be


def as_sql(model: FittedModel) -> bytes:
    """The expression gives the prediction: for logistic loss the event's probability, and for a hinge the margin."""
    if not model.has_coefficients:
        raise unexportable("SQL", model.architecture.description)
    if model.is_multiclass:
        raise unexportable("SQL", "softmax, which has many outputs")
    return (_Translator(model).of(model.link.inverse(model.margin)) + "\n").encode()


class _Translator:
    """With one output, every vector outside a `Dot` has one element, and so is written as a scalar."""

    def __init__(self, model: FittedModel) -> None:
        self.model = model

    def of(self, node: Expression) -> str:
        match node:
            case NumberColumn(column):
                return f"CAST({_identifier(column)} AS DOUBLE PRECISION)"
            case Constant(constant):
                return repr(constant.item())
            case Coalesce(value, fill):
                return f"COALESCE({self.of(value)}, {fill!r})"
            case IsMissing(value):
                return f"CASE WHEN {self.of(value)} IS NULL THEN 1 ELSE 0 END"
            case Add() | Dot(Stack()):
                return _sum(self._summands(node))
            case Multiply(factors):
                return "(" + " * ".join(map(self.of, factors)) + ")"
            case Apply(function, value) if function in _FUNCTIONS:
                return _FUNCTIONS[function].format(self.of(value))
            case Stack((item,)) | Element(item, 0):
                return self.of(item)
            case LookUp(key, vocabulary, table):
                return self._look_up(key, dict(zip(vocabulary.items, table.ravel().tolist(), strict=True)))
        raise untranslatable("SQL", node, self.model)

    def _summands(self, node: Expression) -> list[str]:
        match node:
            case Add(parts):
                return [summand for part in parts for summand in self._summands(part)]
            case Dot(Stack(items), weights):
                pairs = zip(weights.ravel().tolist(), items, strict=True)
                return [f"{weight!r} * {self.of(item)}" for weight, item in pairs]
        return [self.of(node)]

    def _look_up(self, key: Labels, values: dict[str | None, float]) -> str:
        match key:
            case LabelColumn(column):
                cases = "".join(f" WHEN {_literal(text)} THEN {value!r}" for text, value in _spellings(values).items())
                return f"CASE COALESCE(TRIM(CAST({_identifier(column)} AS TEXT)), ''){cases} ELSE 0 END"
            case Bin(value, edges):
                number, (*below, above) = self.of(value), [values.get(name, 0.0) for name in key.names]
                cases = "".join(f" WHEN {number} < {e!r} THEN {v!r}" for e, v in zip(edges, below, strict=True))
                return f"CASE WHEN {number} IS NULL THEN {values.get(None, 0.0)!r}{cases} ELSE {above!r} END"
        raise untranslatable("SQL", key, self.model)


def _sum(summands: list[str]) -> str:
    while True:
        starts = range(0, len(summands), _TERMS_PER_SUM)
        summands = ["(" + "\n + ".join(summands[start : start + _TERMS_PER_SUM]) + ")" for start in starts]
        if len(summands) == 1:
            return summands[0]


def _spellings(values: dict[str | None, float]) -> dict[str, float]:
    """Add each level as a REAL or BOOLEAN column spells it when it is cast to text."""
    spelled = {level or "": value for level, value in values.items()}
    for level, value in list(spelled.items()):
        booleans = {"true": ["1", "True", "TRUE"], "false": ["0", "False", "FALSE"]}.get(level, [])
        for other in [f"{level}.0"] if re.fullmatch(r"0|-?[1-9]\d*", level) else booleans:
            spelled.setdefault(other, value)
    return spelled


def _identifier(name: str) -> str:
    return _quoted(name, '"')


def _literal(text: str) -> str:
    return _quoted(text, "'")


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise unexportable("SQL", "a level with a NUL character")
    return mark + text.replace(mark, 2 * mark) + mark
