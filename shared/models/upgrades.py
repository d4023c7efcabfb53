"""Reads a model that any release has stored or exported."""

from typing import Any

from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.dataset import Reading


def model_from(document: dict[str, Any]) -> FittedModel:
    return FittedModel.model_validate(document if "version" in document else _from_version_1(document))


def _from_version_1(model: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 had one record for every kind of term, and gave a t-SNE map the squared loss."""
    features = [
        feature | {"term": _term_from_version_1(feature["term"]), "keys": feature.get("vocabulary")}
        for feature in map(dict, model["encoding"]["features"])
    ]
    loss = None if model.get("map") else {"name": model["loss"], "shape": model.get("shape", 0.0)}
    terms: list[Any] = [feature["term"] for feature in features]
    terms += [factor["term"] for term in terms for factor in term.get("factors") or []]
    readings = {t["column"]: Reading.unknown("datetime", t["date_format"]) for t in terms if t.get("date_format")}
    return model | {"encoding": model["encoding"] | {"features": features, "readings": readings}, "loss": loss}


def _term_from_version_1(term: dict[str, Any]) -> dict[str, Any]:
    if term.get("factors"):
        factors = [factor | {"term": _term_from_version_1(factor["term"])} for factor in term["factors"]]
        return term | {"kind": "product", "factors": factors}
    kind = {"datetime": "date", "category": "levels", "text": "words"}.get(term["kind"], term["kind"])
    if term.get("calendar"):
        return term | {"kind": "calendar", "part": term["calendar"]}
    return term | {"kind": "bins" if term.get("edges") else kind}
