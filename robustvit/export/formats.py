"""A graph as the bytes of one file, which is read back so that what is measured is what is shipped."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import onnx
import torch
import torch.fx.config
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from robustvit import __version__
from robustvit.errors import InputError, first_line
from robustvit.export.graph import Graph
from robustvit.models.onnx_model import FORMAT, open_session

# Pinned, so that a newer torch cannot outgrow the app's runtime.
OPSET = 20
# Protobuf holds 2 GiB, and the graph needs a little of that.
MOST_ONNX_WEIGHTS = 500_000_000


@dataclass(frozen=True)
class Exported:
    """A file's `content`, the `graph` that it was made from, and `run`, which is the file as a function."""

    graph: Graph
    content: bytes
    run: Callable[[dict[str, Tensor]], dict[str, Tensor]]

    def __call__(self, images: Tensor) -> Tensor:
        """Logits, with fresh noise."""
        return self.run(self.graph.inputs(images))["logits"]


def to_pt2(graph: Graph) -> Exported:
    file = io.BytesIO()
    with converting(graph):
        program = graph.trace()
        program.example_inputs = None
        torch.export.save(program, file, extra_files=_metadata(graph))
        module = torch.export.load(io.BytesIO(file.getvalue())).module().requires_grad_(False)
    return Exported(graph, file.getvalue(), lambda inputs: module(*inputs.values()))


def to_onnx(graph: Graph) -> Exported:
    if (weights := sum(weight.numel() for weight in graph.parameters())) > MOST_ONNX_WEIGHTS:
        raise InputError(f"one ONNX file cannot hold {weights:,} weights: use --format pt2")
    with converting(graph):
        program = torch.onnx.export(graph.trace(), output_names=graph.output_names, opset_version=OPSET, verbose=False)
        assert program is not None
    images = program.model.graph.inputs[0].shape
    assert images is not None
    program.rename_axes({str(images[0]): "batch", str(images[2]): "height", str(images[3]): "width"})
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(_metadata(graph))
    return in_onnx_runtime(graph, program.model_proto)


def in_onnx_runtime(graph: Graph, model: onnx.ModelProto) -> Exported:
    session = open_session(content := model.SerializeToString())

    def run(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = session.run(graph.output_names, {name: value.numpy() for name, value in inputs.items()})
        return dict(zip(graph.output_names, map(torch.from_numpy, outputs), strict=True))

    return Exported(graph, content, run)


def _metadata(graph: Graph) -> dict[str, str]:
    spec, card = graph.classifier.spec, graph.classifier.card
    plain: dict[str, Any] = {
        # A model from a folder is named by a path of this machine.
        "robustvit": {"format": FORMAT, "version": __version__, "model": PurePath(spec.name).name},
        "class_names": spec.class_names,
        "image_size": spec.image_size,
        "noise_size": graph.noise_size,
        # The normalisation is inside the graph, so the file needs none.
        "card": card.with_normalisation((0.0,), (1.0,), "rgb", "file").to_plain(),
    }
    if card.preprocess.crop_mode == "squash":
        plain["whole_photos"] = True
    return {key: json.dumps(value) for key, value in plain.items()}


@contextmanager
def converting(graph: Graph) -> Iterator[None]:
    """Hush the exporters, and keep out their stack traces, which hold this machine's paths."""
    logging.disable(logging.WARNING)
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # Any model may come here, and tracing fails in many ways.
        raise InputError(f"torch cannot export {graph.classifier.spec.name}: {first_line(error)}") from error
    finally:
        logging.disable(logging.NOTSET)
        torch.fx.config.do_not_emit_stack_traces = False
