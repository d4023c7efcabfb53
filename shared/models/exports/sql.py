"""A linear model as one SQL expression over raw columns, for SQLite and PostgreSQL."""

import re

from thalweg.shared.features.encoding import Category, Number
from thalweg.shared.features.term import Factor, Term
from thalweg.shared.models.exports.refusals import refuse_unless_tabular, unexportable
from thalweg.shared.models.model import FittedModel

# tanh never overflows, where PostgreSQL's exp raises an error.
_LINKS = {"identity": "{}", "sign": "{}", "log": "EXP({})", "logit": "(0.5 + 0.5 * TANH({} / 2))"}
_TERMS_A_SUM = 50  # SQLite limits how deep an expression may be


def as_sql(model: FittedModel) -> bytes:
    """Gives the prediction: for logistic loss the event's probability, and for a hinge the margin."""
    refuse_unless_tabular(model, "SQL")
    if len(model.layers) > 1 or model.link == "softmax":
        raise unexportable("SQL", "a network" if len(model.layers) > 1 else "softmax, which has many outputs")
    encoding, weights = model.encoding, model.layers[0][:, 0].tolist()
    terms = [repr(weights[0])]
    for feature in encoding.features:
        own = weights[encoding.spans[feature.name]]
        if isinstance(feature, Number):
            value = " * ".join(map(_factor, feature.term.factors)) or _number(feature.name)
            missing = feature.fill * own[0] + sum(own[1:])
            terms.append(f"COALESCE({own[0]!r} * {value}, {missing!r})")
        elif isinstance(feature, Category):
            terms.append(_by_level(feature.term, dict(zip(feature.levels, own, strict=True))))
    if encoding.response.offset is not None:
        terms.append(_number(encoding.response.offset))
    if encoding.response.exposure is not None:
        terms.append(f"LN({_number(encoding.response.exposure)})")
    while True:
        terms = [
            "(" + "\n + ".join(terms[start : start + _TERMS_A_SUM]) + ")"
            for start in range(0, len(terms), _TERMS_A_SUM)
        ]
        if len(terms) == 1:
            return (_LINKS[model.link].format(terms[0]) + "\n").encode()


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise unexportable("SQL", "a level with a NUL character")
    return mark + text.replace(mark, 2 * mark) + mark


def _number(column: str) -> str:
    return f"CAST({_quoted(column, chr(34))} AS DOUBLE PRECISION)"


def _factor(factor: Factor) -> str:
    if factor.term.kind == "category":
        return _by_level(factor.term, {factor.level: 1.0})
    return f"COALESCE({_number(factor.term.column)}, {factor.fill!r})"


def _by_level(term: Term, values: dict[str | None, float]) -> str:
    if term.edges:
        column, bins = _number(term.column), [values.get(name, 0.0) for name in term.bins]
        below = "".join(
            f" WHEN {column} < {edge!r} THEN {value!r}" for edge, value in zip(term.edges, bins, strict=False)
        )
        return f"CASE WHEN {column} IS NULL THEN {values.get(None, 0.0)!r}{below} ELSE {bins[-1]!r} END"
    label = f"COALESCE(TRIM(CAST({_quoted(term.column, chr(34))} AS TEXT)), '')"
    spelled = {level or "": value for level, value in values.items()}
    for level, value in list(spelled.items()):  # as a REAL or BOOLEAN column writes it
        others = {"true": ["1", "True", "TRUE"], "false": ["0", "False", "FALSE"]}.get(level, [])
        for other in [f"{level}.0"] if re.fullmatch(r"0|-?[1-9]\d*", level) else others:
            spelled.setdefault(other, value)
    cases = "".join(f" WHEN {_quoted(level, chr(39))} THEN {value!r}" for level, value in spelled.items())
    return f"CASE {label}{cases} ELSE 0 END"
