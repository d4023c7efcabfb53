"""What a format cannot express is refused by name."""

from thalweg.shared.errors import Invalid
from thalweg.shared.features.expressions import ColumnNode, Labels, SumOverBag, columns_read
from thalweg.shared.learn.expressions import Node
from thalweg.shared.models.model import FittedModel


def unexportable(format: str, what: str) -> Invalid:
    return Invalid("unexportable", f"{format} cannot express {what}. JSON and safetensors hold any model.")


def untranslatable(format: str, node: Node, model: FittedModel) -> Invalid:
    """Return the refusal of an expression that the format has no translation for."""
    if isinstance(node, ColumnNode | Labels | SumOverBag):
        leaf = columns_read(node)[0]
        return unexportable(format, f"the {leaf.type} column {leaf.column!r}")
    return unexportable(format, model.architecture.description)
