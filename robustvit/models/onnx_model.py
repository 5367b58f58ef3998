"""An ONNX file as a model: its values are ONNX Runtime's own, and only its gradient comes from a copy in torch."""

import hashlib
import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper, inliner, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError, first_line, require_format
from robustvit.forks import guard_forks
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.onnx_operators import OPERATORS
from robustvit.models.spec import OWN, ModelSpec

log = logging.getLogger(__name__)
# Of robustvit's own exports.
FORMAT = 1
# As a share of the largest logit. It allows for 8-bit and 16-bit graphs, which round differently in each runtime.
COPY_SLACK = 0.1
_ABOUT = ("robustvit", "class_names", "image_size", "whole_photos")
_FLOATS = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(double)": torch.float64}


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    """On the CPU, and with no library of custom operators."""
    guard_forks()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def onnx_classifier(path: Path) -> Classifier:
    """With the class names and the size in its metadata, if robustvit exported it."""
    try:
        # This refuses weights that lie outside the file's folder.
        model = onnx.load(path, format="protobuf")
        if _names_a_file(model):
            raise ValueError("it keeps sparse weights in another file")
        network = OnnxNetwork(model)
        texts = {entry.key: entry.value for entry in model.metadata_props}
        about = {key: json.loads(texts[key]) for key in _ABOUT if key in texts and "robustvit" in texts}
        version = about["robustvit"]["format"] if about else FORMAT
    except InputError as error:
        raise InputError(f"{path} is no image classifier that can be attacked: {error}") from error
    except Exception as error:  # The parser, the checker and the runtime share no base class.
        raise InputError(f"cannot open {path} as an ONNX model of up to 2 GB: {first_line(error)}") from error
    require_format(path, version, FORMAT)
    if not about:
        log.info("%s is given RGB in [0, 1]. If it wants normalised images, put it in robustvit.wrap", path.name)
    size = about.get("image_size") or max(side or 0 for side in network.sides)
    if fault := network.copy_graph(model, size or 64):
        log.warning("%s %s", path.name, fault)
    names = tuple(about.get("class_names", ()))
    card = ModelCard().with_classes(names, len(names), "file")
    if about.get("whole_photos"):
        card = card.with_framing(Preprocess.whole(), "file")
    return Classifier(network, ModelSpec(OWN + path.name, card, size)).eval()


class OnnxNetwork(nn.Module):
    """From any number of NCHW images to the graph's logits, whatever batch size, layout and size it was fixed to."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        content = model.SerializeToString()
        # It has no parameters, so this is what tells one file's evaluation from another's.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(content).digest())))
        self.session = open_session(content)
        self.copy: GraphCopy | None = None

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

        if not (outputs := [each.name for each in self.session.get_outputs() if each.type in _FLOATS]):
            raise InputError("it returns no logits: export it without its argmax")
        self.output_name = "logits" if "logits" in outputs else outputs[0]

    def forward(self, images: Tensor) -> Tensor:
        size = tuple(fixed or given for fixed, given in zip(self.sides, images.shape[2:], strict=True))
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        batches = images.cpu().split(self.batch_size or len(images))
        return torch.cat([self._answer(batch) for batch in batches]).to(images.device)

    def copy_graph(self, model: onnx.ModelProto, side: int) -> str | None:
        """Take a copy for gradients, and try it beside the runtime. Returns what is amiss, if anything."""
        shape = self.batch_size or 2, self.channels or 3, *(fixed or side for fixed in self.sides)
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.default_generator.manual_seed(0)
                inputs = self._inputs(torch.rand(shape))
                copy, expected = GraphCopy(model, self.output_name), self._run(inputs)
                gap = (copy(inputs) - expected).abs().max()
        except Exception as error:  # An operator's rarer settings can fail in any way.
            return f"has no gradient, so only black-box attacks can run: {first_line(error)}"
        self.copy = copy
        is_near = gap <= COPY_SLACK * expected.abs().max()
        return None if is_near else f"differs from its copy in torch by {gap:.2g}, so its gradients may be weak"

    def _answer(self, images: Tensor) -> Tensor:
        filled = images[torch.arange(self.batch_size) % len(images)] if self.batch_size else images
        logits = self._run(inputs := self._inputs(filled))
        if self.copy and images.requires_grad and torch.is_grad_enabled():
            logits = _WithGradientOf.apply(self.copy(inputs), logits)
        return logits.reshape(len(filled), -1)[: len(images)]

    def _inputs(self, images: Tensor) -> dict[str, Tensor]:
        noise = {"noise": torch.randn(len(images), self.noise_size)} if self.noise_size else {}
        return {self.input_name: images.permute(0, 2, 3, 1) if self.channels_last else images, **noise}

    def _run(self, inputs: dict[str, Tensor]) -> Tensor:
        arrays = {name: value.to(self.dtype).contiguous().numpy(force=True) for name, value in inputs.items()}
        return torch.from_numpy(self.session.run([self.output_name], arrays)[0]).float()


class GraphCopy:
    """One output of a graph, computed by torch in float32."""

    def __init__(self, model: onnx.ModelProto, output_name: str) -> None:
        graph = (inliner.inline_local_functions(model) if model.functions else model).graph
        needed, nodes = {output_name}, list[onnx.NodeProto]()
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        if lacking := {node.op_type for node in nodes if node.op_type not in OPERATORS}:
            raise NotImplementedError(f"robustvit has no copy of its operator {', '.join(sorted(lacking))}")
        self.steps = [(_operator(node), list(node.input), list(node.output)) for node in reversed(nodes)]
        self.weights = {each.name: _plain(each) for each in graph.initializer if each.name in needed}
        self.last_use = {name: number for number, (_, reads, _) in enumerate(self.steps) for name in reads}
        self.output_name = output_name

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        values = self.weights | inputs
        for number, (operator, reads, writes) in enumerate(self.steps):
            result = operator(*(values[name] if name else None for name in reads))
            values.update(zip(writes, [result] if isinstance(result, Tensor) else result, strict=False))
            for name in reads:
                if self.last_use[name] == number:
                    values.pop(name, None)
        return values[self.output_name]


class _WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, copied: Tensor, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def _names_a_file(message: Any) -> bool:
    """Whether a tensor is left that the runtime would look for by itself, from the working directory."""
    if isinstance(message, onnx.TensorProto):
        return message.data_location == onnx.TensorProto.EXTERNAL
    parts = (value for field, value in message.ListFields() if field.message_type)
    return any(_names_a_file(each) for part in parts for each in ([part] if hasattr(part, "ListFields") else part))


def _operator(node: onnx.NodeProto) -> Callable[..., Any]:
    settings = {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}
    if node.op_type == "Split":
        settings["num_outputs"] = len(node.output)
    return partial(OPERATORS[node.op_type], **settings)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        tensor = torch.tensor(numpy_helper.to_array(value))
        return tensor.float() if tensor.is_floating_point() else tensor
    return value.decode() if isinstance(value, bytes) else value
