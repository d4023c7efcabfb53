"""What a format cannot express is refused by name."""

from thalweg.shared.errors import Invalid
from thalweg.shared.features.expressions import ColumnNode, Labels, SumOverBag, columns_read
from thalweg.shared.learn.expressions import Node
from thalweg.shared.models.model import FittedModel

_WHY_NO_WORDS = (
    ": it has no standard way to normalise Unicode (NFKC), or to split at every character that is not a letter,"
    " a digit or a mark, so it would find other words"
)


def unexportable(format: str, what: str) -> Invalid:
    return Invalid("unexportable", f"{format} cannot express {what}. JSON and safetensors hold any model.")


def untranslatable(format: str, node: Node, model: FittedModel) -> Invalid:
    """Return the refusal of an expression that the format has no translation for."""
    if isinstance(node, ColumnNode | Labels | SumOverBag):
        leaf = columns_read(node)[0]
        why = _WHY_NO_WORDS if leaf.type == "text" else ""
        return unexportable(format, f"the {leaf.type} column {leaf.column!r}{why}")
    return unexportable(format, model.architecture.description)
