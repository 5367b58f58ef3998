"""Small ONNX graphs, written by hand."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def graph(nodes, shape, opset=20, **weights):
    """From x to y."""
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    made = helper.make_graph(nodes, "test", [x], [y], stored)
    return helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
