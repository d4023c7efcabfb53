"""Translates a model's expression to ONNX.

The graph has one input for each column: doubles with NaN for missing, or strings with "" for missing.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from thalweg.shared.features.expressions import Bin, LabelColumn, Labels, LookUp, NumberColumn
from thalweg.shared.learn.expressions import (
    Add,
    Apply,
    Coalesce,
    Constant,
    Dot,
    Element,
    Expression,
    Function,
    IsMissing,
    Multiply,
    Node,
    Stack,
)
from thalweg.shared.models.exports.refusals import unexportable, untranslatable
from thalweg.shared.models.model import FittedModel
from thalweg.shared.tables.cells import label_of


class _Graph:
    def __init__(self, model: FittedModel) -> None:
        self.model = model
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._translated: dict[Node, str] = {}
        # More underscores than any column begins with, so that our names cannot clash with the inputs'.
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in model.encoding.reads))

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add an operator, and return its output's name. An input is a name, or else a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = output or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"{self._prefix}c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def of(self, node: Expression) -> str:
        """Return the name of the expression's value, adding its operators the first time."""
        if node not in self._translated:
            self._translated[node] = self._translate(node)
        return self._translated[node]

    def _translate(self, node: Expression) -> str:
        match node:
            case NumberColumn(column):
                return column
            case Constant(constant):
                return self._constant(constant)
            case Coalesce(value, fill):
                return self.op("Where", self.op("IsNaN", self.of(value)), fill, self.of(value))
            case IsMissing(value):
                return self.op("Cast", self.op("IsNaN", self.of(value)), to=TensorProto.DOUBLE)
            case Add(parts):
                return self.op("Sum", *map(self.of, parts))
            case Multiply(factors):
                return reduce(partial(self.op, "Mul"), map(self.of, factors))
            case Apply(function, value):
                return self._apply(function, self.of(value))
            case Stack(items):
                return self.op("Concat", *(self.op("Unsqueeze", self.of(item), [1]) for item in items), axis=1)
            case Element(vector, place):
                return self.op("Gather", self.of(vector), place, axis=1)
            case Dot(vector, weights):
                return self.op("MatMul", self.of(vector), weights)
            case LookUp(key, vocabulary, table):
                with_zeros = np.concatenate([table, np.zeros_like(table[:1])])
                return self.op("Gather", with_zeros, self._place(key, list(vocabulary.items)))
        raise untranslatable("ONNX", node, self.model)

    def _apply(self, function: Function, x: str) -> str:
        match function:
            case "softmax":
                return self.op("Softmax", x, axis=1)
            case "sigmoid":  # spelled out, so that a probability near 0 keeps its digits
                return self.op("Div", 1.0, self.op("Add", self.op("Exp", self.op("Neg", x)), 1.0))
            case "softplus":  # ONNX Runtime has no Softplus for doubles
                tail = self.op("Log", self.op("Add", self.op("Exp", self.op("Neg", self.op("Abs", x))), 1.0))
                return self.op("Add", self.op("Relu", x), tail)
        return self.op(function.capitalize(), x)

    def _place(self, key: Labels, levels: list[str | None]) -> str:
        """Return each row's place among the levels, or the place after the last for any other label."""
        match key:
            case LabelColumn(column):
                known: dict[str, Any] = {
                    "keys_strings": [level or "" for level in levels],
                    "values_int64s": list(range(len(levels))),
                }
                return self.op("LabelEncoder", column, domain="ai.onnx.ml", default_int64=len(levels), **known)
            case Bin(value, edges):
                number, labels = self.of(value), [*key.names, None]
                passed = self.op("GreaterOrEqual", self.op("Unsqueeze", number, [1]), np.array(edges))
                count = self.op("ReduceSum", self.op("Cast", passed, to=TensorProto.INT64), [1], keepdims=0)
                places = [levels.index(label) if label in levels else len(levels) for label in labels]
                return self.op("Gather", places, self.op("Where", self.op("IsNaN", number), len(labels) - 1, count))
        raise untranslatable("ONNX", key, self.model)


def as_onnx(model: FittedModel) -> bytes:
    """The outputs are `prediction`, which for classes is a label, and `probabilities` if the model gives them."""
    reads = model.encoding.reads
    if clash := {"prediction", "probabilities"}.intersection(reads) or not reads:
        raise unexportable("ONNX", f"a column named like its output, {clash}" if reads else "a model with no columns")
    outputs = _outputs(graph := _Graph(model), model)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.DOUBLE if kind == "number" else TensorProto.STRING, ["rows"])
        for name, kind in reads.items()
    ]
    versions = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 2)]
    whole = helper.make_graph(graph.nodes, "thalweg", inputs, outputs, graph.constants)
    return bytes(
        helper.make_model(whole, opset_imports=versions, ir_version=9, producer_name="thalweg").SerializeToString()
    )


def _outputs(graph: _Graph, model: FittedModel) -> list[Any]:
    margin, link = model.margin, model.link
    if not model.classes:
        graph.op("Identity", graph.of(Element(link.inverse(margin), 0)), output="prediction")
        return [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows"])]
    by_class = margin if model.is_multiclass else Dot(margin, np.array([[0.0, 1.0]]))
    labels = np.array([label_of(label) for label in model.classes], object)
    graph.op("Gather", labels, graph.op("ArgMax", graph.of(by_class), axis=1, keepdims=0), output="prediction")
    outputs = [helper.make_tensor_value_info("prediction", TensorProto.STRING, ["rows"])]
    if link.probabilities:
        graph.op("Identity", graph.of(link.probabilities(margin)), output="probabilities")
        outputs.append(helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["rows", len(labels)]))
    return outputs
