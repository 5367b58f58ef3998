"""An ONNX file in 8 bits: its weights alone, or its arithmetic too."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor

from robustvit.export.formats import Exported, converting, in_onnx_runtime

FEWEST_QUANTISED_WEIGHTS = 512
CALIBRATION_BATCH = 16
# Norms, softmax and resizing stay in fp32: in 8 bits they are no faster, and add error.
_PRODUCTS = ["Conv", "Gemm", "MatMul"]
# Left in fp32 between two convolutions, each of these would cost two conversions.
_BETWEEN_CONVOLUTIONS = ["Relu", "Clip", "MaxPool"]


def quantise(exported: Exported) -> Exported:
    """Store the weights as int8, with a scale for each channel. The arithmetic stays in fp32."""
    model = onnx.load_from_string(exported.content)
    for tensor in list(model.graph.initializer):
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        if weight.dtype != np.float32 or weight.ndim < 2 or weight.size < FEWEST_QUANTISED_WEIGHTS:
            continue
        # Channels lie along the first axis in Conv and Gemm, and along the last in MatMul. Take what rounds least.
        others = [tuple(np.delete(range(weight.ndim), axis)) for axis in (0, -1)]
        scale = min((np.abs(weight).max(axes, keepdims=True).clip(1e-30) / 127 for axes in others), key=np.mean)
        tensor.CopyFrom(numpy_helper.from_array((weight / scale).round().astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        # Runtimes fold these two once, on loading. They would run DequantizeLinear at every call.
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}.levels", f"{name}.scale"], [name]))
        cast = helper.make_node("Cast", [f"{name}.int8"], [f"{name}.levels"], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
    return in_onnx_runtime(exported.graph, model)


def calibrate(exported: Exported, images: Tensor) -> Exported:
    """Multiply in integers. Each activation gets 256 levels, over the range that it takes on these images."""
    graph = exported.graph
    batches = (graph.inputs(batch) for batch in images.split(CALIBRATION_BATCH))
    with TemporaryDirectory() as scratch, converting(graph):
        source, target = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        source.write_bytes(exported.content)
        quantize_static(
            source,
            target,
            _Batches(batches),
            op_types_to_quantize=_PRODUCTS + _BETWEEN_CONVOLUTIONS,
            per_channel=True,
            # With the eighth bit of the weights, sums overflow on x86 processors that lack VNNI.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )
        return in_onnx_runtime(graph, onnx.load(target))


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterator[dict[str, Tensor]]) -> None:
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return {name: value.contiguous().numpy() for name, value in next(self.batches, {}).items()} or None
