"""A linear model or a network as ONNX, with its encoding inside.

There is one input for each column: doubles with NaN for missing, or strings with "" for missing.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from thalweg.shared.features.encoding import Category, Number
from thalweg.shared.features.term import Term
from thalweg.shared.models.exports.refusals import refuse_unless_tabular, unexportable
from thalweg.shared.models.model import FittedModel
from thalweg.shared.tables.cells import label_of


class _Graph:
    def __init__(self, taken: list[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._prefix = "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in taken), default=0))

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Inputs are names, or constants."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = output or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"{self._prefix}c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def column(self, vector: str) -> str:
        return self.op("Unsqueeze", vector, [1])

    def filled(self, column: str, fill: float) -> str:
        return self.op("Where", self.op("IsNaN", column), fill, column)

    def by_level(self, term: Term, levels: list[str | None], values: np.ndarray) -> str:
        """The row of `values` for each cell's level, and 0 for any other."""
        table = np.concatenate([values, np.zeros_like(values[:1])])
        if not term.edges:
            keys: dict[str, Any] = {
                "keys_strings": [level or "" for level in levels],
                "values_int64s": list(range(len(levels))),
            }
            return self.op(
                "Gather",
                table,
                self.op("LabelEncoder", term.column, domain="ai.onnx.ml", default_int64=len(levels), **keys),
            )
        passed = self.op(
            "Cast", self.op("GreaterOrEqual", self.column(term.column), np.array(term.edges)), to=TensorProto.INT64
        )
        bins = self.op(
            "Where", self.op("IsNaN", term.column), len(term.bins), self.op("ReduceSum", passed, [1], keepdims=0)
        )
        return self.op(
            "Gather", table[[levels.index(name) if name in levels else -1 for name in [*term.bins, None]]], bins
        )

    def number(self, feature: Number) -> str:
        value = "" if feature.term.factors else self.filled(feature.name, feature.fill)
        for factor in feature.term.factors:
            is_level = factor.term.kind == "category"
            side = (
                self.by_level(factor.term, [factor.level], np.ones(1))
                if is_level
                else self.filled(factor.term.column, factor.fill)
            )
            value = self.op("Mul", value, side) if value else side
        return value

    def activated(self, signal: str, activation: str) -> str:
        if activation != "softplus":
            return self.op(activation.capitalize(), signal)
        tail = self.op("Log", self.op("Add", self.op("Exp", self.op("Neg", self.op("Abs", signal))), 1.0))
        return self.op("Add", self.op("Relu", signal), tail)  # ONNX Runtime has no Softplus for doubles


def as_onnx(model: FittedModel) -> bytes:
    """Its outputs are `prediction`, which for classes is a label, and `probabilities` where there are any."""
    refuse_unless_tabular(model, "ONNX")
    encoding, (first, *later), reads = model.encoding, model.layers, model.encoding.reads
    if clash := {"prediction", "probabilities"}.intersection(reads) or not reads:
        raise unexportable("ONNX", f"a column named like its output, {clash}" if reads else "a model with no columns")
    graph, parts, numbers = _Graph(list(reads)), [], []
    for feature in encoding.ordered:
        if isinstance(feature, Number):
            numbers.append(graph.number(feature))
            if feature.width == 2:
                numbers.append(graph.op("Cast", graph.op("IsNaN", feature.name), to=TensorProto.DOUBLE))
        elif isinstance(feature, Category):
            parts.append(graph.by_level(feature.term, feature.levels, first[encoding.spans[feature.name]]))
    if numbers:
        parts.append(
            graph.op("MatMul", graph.op("Concat", *map(graph.column, numbers), axis=1), first[1 : 1 + len(numbers)])
        )
    margin = graph.op("Sum", first[:1], *parts)
    for layer in later:
        margin = graph.op(
            "Add",
            graph.op("MatMul", graph.activated(margin, model.written_spec.model.activation), layer[1:]),
            layer[:1],
        )
    if (offset := encoding.response.offset) is not None:
        margin = graph.op("Add", margin, graph.column(offset))
    if (exposure := encoding.response.exposure) is not None:
        margin = graph.op("Add", margin, graph.column(graph.op("Log", exposure)))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.DOUBLE if kind == "number" else TensorProto.STRING, ["rows"])
        for name, kind in reads.items()
    ]
    outputs = _outputs(graph, model, margin)
    versions = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 2)]
    whole = helper.make_graph(graph.nodes, "thalweg", inputs, outputs, graph.constants)
    return bytes(
        helper.make_model(whole, opset_imports=versions, ir_version=9, producer_name="thalweg").SerializeToString()
    )


def _outputs(graph: _Graph, model: FittedModel, margin: str) -> list[Any]:
    if not model.classes:
        inverse_link = {"log": "Exp", "logit": "Sigmoid"}.get(model.link, "Identity")
        graph.op("Squeeze", graph.op(inverse_link, margin), [1], output="prediction")
        return [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows"])]
    if model.link != "softmax":
        margin = graph.op("MatMul", margin, np.array([[0.0, 1.0]]))
    labels = np.array([label_of(label) for label in model.classes], object)
    graph.op("Gather", labels, graph.op("ArgMax", margin, axis=1, keepdims=0), output="prediction")
    outputs = [helper.make_tensor_value_info("prediction", TensorProto.STRING, ["rows"])]
    if model.link != "sign":
        graph.op("Softmax", margin, axis=1, output="probabilities")
        outputs.append(helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["rows", len(labels)]))
    return outputs
