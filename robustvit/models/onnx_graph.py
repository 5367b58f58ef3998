"""An ONNX graph, run by torch so that it has a gradient.

No library serves: onnx2torch lacks Attention and every int8 operator, and onnx2pytorch 0.6 misreads Resize and fails
on calibrated int8 files.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, inliner, numpy_helper, shape_inference
from torch import Tensor

from robustvit.models.onnx_operators import EARLIER, OPERATORS, Operator


def graph_copy(model: onnx.ModelProto, outputs: Sequence[str]) -> "GraphCopy":
    """An operator that we lack is replaced by the simpler ones that define it in ONNX's specification, if any do."""
    if any(node.op_type not in OPERATORS for node in model.graph.node):
        # Some definitions depend on the types of the inputs, which the inliner does not look for among the weights.
        typed, ours = shape_inference.infer_shapes(model), [("", name) for name in OPERATORS]
        for each in typed.graph.initializer:
            typed.graph.value_info.append(helper.make_tensor_value_info(each.name, each.data_type, each.dims))
        model = inliner.inline_selected_functions(typed, ours, exclude=True, inline_schema_functions=True)
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return GraphCopy(model.graph, outputs, opset)


class GraphCopy:
    """Some outputs of a graph, computed in float32. An unknown operator raises NotImplementedError.

    Attributes:
        inputs: The names that it reads and does not hold.
    """

    def __init__(self, graph: onnx.GraphProto, outputs: Sequence[str], opset: int) -> None:
        self.outputs, needed = outputs, set(outputs)
        self.steps: list[tuple[Operator, list[str], list[str]]] = []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                operator, reads = _branching(node, opset) if node.op_type == "If" else _operator(node, opset)
                self.steps.append((operator, reads, list(node.output)))
                needed = needed.difference(node.output).union(filter(None, reads))
        self.steps.reverse()
        self.weights = {each.name: _plain(each) for each in graph.initializer if each.name in needed}
        self.inputs = sorted(needed - self.weights.keys())
        self.last_use = {name: number for number, (_, reads, _) in enumerate(self.steps) for name in reads}

    def __call__(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        values = self.weights | inputs
        for number, (operator, reads, writes) in enumerate(self.steps):
            result = operator(*(values[name] if name else None for name in reads))
            values.update(zip(writes, result if isinstance(result, tuple) else [result], strict=False))
            for name in reads:
                if self.last_use[name] == number and name not in self.outputs:
                    values.pop(name, None)
        return tuple(values[name] for name in self.outputs)


def _operator(node: onnx.NodeProto, opset: int) -> tuple[Operator, list[str]]:
    if node.op_type not in OPERATORS:
        raise NotImplementedError(f"robustvit has no copy of its operator {node.op_type}")
    changed_in, earlier = EARLIER.get(node.op_type, (0, OPERATORS[node.op_type]))
    settings = {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}
    if node.op_type == "Split":
        settings["num_outputs"] = len(node.output)
    return partial(earlier if opset < changed_in else OPERATORS[node.op_type], **settings), list(node.input)


def _branching(node: onnx.NodeProto, opset: int) -> tuple[Operator, list[str]]:
    """The branches of an If read the values round them by name."""
    branches = {each.name: GraphCopy(each.g, [out.name for out in each.g.output], opset) for each in node.attribute}
    names = [name for branch in branches.values() for name in branch.inputs]

    def choose(condition: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
        return branches["then_branch" if condition else "else_branch"](dict(zip(names, values, strict=True)))

    return choose, [*node.input, *names]


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        array = numpy_helper.to_array(value)
        # torch cannot read bfloat16 or the types of under a byte from NumPy.
        return torch.tensor(array if array.dtype.kind in "biu" else array.astype("float32"))
    return value.decode() if isinstance(value, bytes) else value
