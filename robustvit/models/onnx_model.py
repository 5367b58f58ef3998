"""An ONNX file as a model: its values are ONNX Runtime's own, and only its gradient comes from a copy in torch."""

import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import inliner
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from robustvit.errors import InputError, decoding, first_line, require_format
from robustvit.forks import guard_forks
from robustvit.migrations.export import card_of_export
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.onnx_graph import GraphCopy, graph_copy
from robustvit.models.spec import OWN, ModelSpec

log = logging.getLogger(__name__)
# Of robustvit's own exports.
FORMAT = 1
# As a share of the largest logit. It allows for 8-bit and 16-bit graphs, which round differently in each runtime.
COPY_SLACK = 0.1
_ABOUT = ("robustvit", "card", "class_names", "image_size", "whole_photos")
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_FLOATS = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(double)": torch.float64}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "LogSoftmax": lambda x: x.log_softmax(1),
    "Sigmoid": lambda x: x.sigmoid(),
    "Softmax": lambda x: x.softmax(1),
    "Tanh": lambda x: x.tanh(),
}
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    """On the CPU, and with no library of custom operators."""
    guard_forks()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def onnx_classifier(path: Path) -> Classifier:
    """With the card in its metadata, if robustvit exported it."""
    try:
        # This refuses weights that lie outside the file's folder.
        model = onnx.load(path, format="protobuf")
        if _names_a_file(model):
            raise ValueError("it keeps sparse weights in another file")
        if not model.graph.node:
            raise ValueError("it holds no graph")
        texts = {entry.key: entry.value for entry in model.metadata_props}
        about = {key: json.loads(texts[key]) for key in _ABOUT if key in texts and "robustvit" in texts}
        version = about["robustvit"]["format"] if about else FORMAT
        network = OnnxNetwork(model, path.name)
    except InputError as error:
        raise InputError(f"{path} is no image classifier that can be attacked: {error}") from error
    except Exception as error:  # The parser, the checker and the runtime share no base class.
        raise InputError(f"cannot open {path} as an ONNX model of up to 2 GB: {first_line(error)}") from error
    require_format(path, version, FORMAT)
    card = ModelCard().with_outputs("probabilities" if network.activation in ("Softmax", "Sigmoid") else None, "file")
    if about:
        with decoding(path):
            card = ModelCard.from_plain(about.get("card") or card_of_export(about))
    if "card" not in about:
        # Whole numbers, as the hash by which a stored evaluation knows its model covers their type.
        card = card.with_normalisation((0,), (1,), "rgb", card.origin("normalisation"))
    size = about.get("image_size") or max(side or 0 for side in network.sides)
    return Classifier(network, ModelSpec(OWN + path.name, card, size)).eval()


class OnnxNetwork(nn.Module):
    """From any number of NCHW images to the graph's outputs, whatever batch size, layout and size it was fixed to.

    Attributes:
        activation: The saturating operator that the graph ends in, if any. torch applies it, so that an attack can take
            what goes into it.
    """

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        super().__init__()
        # It has no parameters, so this is what tells one file's evaluation from another's.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(model.SerializeToString()).digest())))
        model = inliner.inline_local_functions(model) if model.functions else model
        outputs = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in _FLOAT_TYPES]
        if not outputs:
            raise InputError("it returns no logits: export it without its argmax")
        output = "logits" if "logits" in outputs else outputs[0]
        self.activation, before = _final_activation(model.graph, output)
        if before not in outputs:
            model.graph.output.add(name=before)
        self.name, self.outputs = name, [output, before]
        self.session = open_session(model.SerializeToString())
        self._model: onnx.ModelProto | None = model
        self._copy: GraphCopy | None = None

        inputs = {each.name: each for each in self.session.get_inputs()}
        self.noise_size = inputs.pop("noise").shape[1] if "noise" in inputs else 0
        found = ", ".join(f"{each.name}, a {each.type} of shape {each.shape}" for each in inputs.values())
        if [(len(each.shape), each.type in _FLOATS) for each in inputs.values()] != [(4, True)]:
            raise InputError(f"it must take one batch of images as floats, and it takes {found or 'nothing'}")
        (images,) = inputs.values()
        self.input_name, self.dtype = images.name, _FLOATS[images.type]
        self.batch_size, *sizes = (size if isinstance(size, int) and size > 0 else None for size in images.shape)
        self.channels_last = sizes[2] in (1, 3, 4) and sizes[0] not in (1, 3)
        self.channels, self.sides = (sizes[2], sizes[:2]) if self.channels_last else (sizes[0], sizes[1:])

    def forward(self, images: Tensor) -> Tensor:
        size = tuple(fixed or given for fixed, given in zip(self.sides, images.shape[2:], strict=True))
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        answers = [self._answer(batch) for batch in images.cpu().split(self.batch_size or len(images))]
        output, before = (torch.cat(each).to(images.device) for each in zip(*answers, strict=True))
        if self.activation is None:
            return output
        # A softmax over another axis than the classes' is left as the graph has it.
        activated = _ACTIVATIONS[self.activation](before)
        return activated if torch.allclose(activated, output, rtol=0.01, atol=1e-6) else output

    def _answer(self, images: Tensor) -> list[Tensor]:
        """The output, and what went into the graph's final activation."""
        filled = images[torch.arange(self.batch_size) % len(images)] if self.batch_size else images
        inputs, wants_gradient = self._inputs(filled), images.requires_grad and torch.is_grad_enabled()
        # A dispatch mode, such as the evaluator's search for a surrogate, can follow torch's operators alone.
        if is_in_torch_dispatch_mode() and (copy := self._checked_copy(filled.shape)):
            outputs = copy(inputs)
        elif wants_gradient and (copy := self._checked_copy(filled.shape)):
            outputs = tuple(map(_WithGradientOf.apply, copy(inputs), self._run(inputs)))
        else:
            outputs = self._run(inputs)
        return [each.reshape(len(filled), -1)[: len(images)] for each in outputs]

    def _checked_copy(self, shape: torch.Size) -> GraphCopy | None:
        """It is made at the first need, and kept only if it answers as the runtime does."""
        model, self._model = self._model, None
        if model is None:
            return self._copy
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.default_generator.manual_seed(0)
                inputs, copy = (
                    self._inputs(torch.rand(self.batch_size or 4, *shape[1:])),
                    graph_copy(model, self.outputs),
                )
                (_, copied), (_, expected) = copy(inputs), self._run(inputs)
            if not (gap := (copied - expected).abs().max()) <= COPY_SLACK * expected.abs().max():
                raise ValueError(f"its copy in torch differs from it by {gap:.2g}")
            self._copy = copy
        except Exception as error:  # An operator's rarer settings can fail in any way.
            log.warning("%s has no gradient: %s", self.name, first_line(error))
        return self._copy

    def _inputs(self, images: Tensor) -> dict[str, Tensor]:
        noise = {"noise": torch.randn(len(images), self.noise_size)} if self.noise_size else {}
        return {self.input_name: images.permute(0, 2, 3, 1) if self.channels_last else images, **noise}

    def _run(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        arrays = {name: value.to(self.dtype).contiguous().numpy(force=True) for name, value in inputs.items()}
        return tuple(torch.from_numpy(each).float() for each in self.session.run(self.outputs, arrays))


class _WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, copied: Tensor, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def _final_activation(graph: onnx.GraphProto, output: str) -> tuple[str | None, str]:
    """The saturating operator that makes this output, and its input. Without one, None and the output itself."""
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(output)
    while node is not None and node.op_type in _RESHAPING:
        node = makers.get(node.input[0])
    return (node.op_type, node.input[0]) if node is not None and node.op_type in _ACTIVATIONS else (None, output)


def _names_a_file(message: Any) -> bool:
    """Whether a tensor is left that the runtime would look for by itself, from the working directory."""
    if isinstance(message, onnx.TensorProto):
        return message.data_location == onnx.TensorProto.EXTERNAL
    parts = (value for field, value in message.ListFields() if field.message_type)
    return any(_names_a_file(each) for part in parts for each in ([part] if hasattr(part, "ListFields") else part))
