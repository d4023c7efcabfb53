"""What a format cannot express is refused by name."""

from thalweg.shared.errors import Invalid
from thalweg.shared.models.model import FittedModel


def unexportable(format: str, what: str) -> Invalid:
    return Invalid("unexportable", f"{format} cannot express {what}. JSON and safetensors hold any model.")


def refuse_unless_tabular(model: FittedModel, format: str) -> None:
    if model.map:
        raise unexportable(format, "a t-SNE map")
    for name, kind in model.encoding.reads.items():
        if kind not in ("number", "category"):
            raise unexportable(format, f"the {kind} column {name!r}")
