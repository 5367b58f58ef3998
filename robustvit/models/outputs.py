"""From whatever a network returns to logits, with one for each of at least two classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from robustvit.errors import InputError

Activation = Literal["softmax", "log_softmax", "sigmoid", "logsigmoid", "tanh", "linear"]
# By the name of the function, which its forms in torch, in torch.nn.functional and on a tensor share.
_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(["softmax", "special_softmax"], "softmax"),
    **dict.fromkeys(["log_softmax", "special_log_softmax"], "log_softmax"),
    **dict.fromkeys(["sigmoid", "special_expit"], "sigmoid"),
    **dict.fromkeys(["linear", "conv2d", "matmul"], "linear"),
    "log_sigmoid": "logsigmoid",
    "tanh": "tanh",
}
# As a share of the logits: ten times what the attacks put down to rounding.
CLEAR_LEAD = 1e-3
# These keep every value, and their order.
_RESHAPING = {"squeeze", "unsqueeze", "flatten", "view", "reshape", "contiguous", "clone", "float", "to", "cpu"}


class TracedOutput(NamedTuple):
    """A model's output, its final activation (None where that cannot be seen), and that activation's input."""

    output: Any
    activation: Activation | None = None
    pre_activation: Tensor | None = None


def logits_in(output: Any) -> Tensor:
    """The tensor in whatever a network returns."""
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())) if len(output) == 1 else output)
    elif hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor):
        raise InputError(
            f"the model returns a {type(output).__name__} with no logits: "
            "return a tensor, a tuple that starts with one, or a dict or object with `logits`"
        )
    return output


def output_tensor(output: Any, count: int) -> Tensor:
    """A network's output for `count` images, as (count, outputs)."""
    output = logits_in(output)
    # `squeeze()` in a model drops the class axis of a single output, and the batch axis of a single image.
    if output.ndim < 2 and (output.numel() == count or count == 1):
        output = output.reshape(count, -1)
    if output.ndim < 2 or output.shape[0] != count or output.numel() != count * output.shape[1]:
        raise InputError(f"the model returns shape {tuple(output.shape)} for {count} images, not (images, classes)")
    return output.flatten(1)


def as_logits(values: Tensor, kind: str | None = None) -> Tensor:
    """Logits (N, classes) from outputs (N, outputs) of this kind. A single output scores the second of two classes.

    >>> as_logits(torch.tensor([[3.0]])), as_logits(torch.tensor([[0.75]]), "probabilities").softmax(1)
    (tensor([[-1.5000,  1.5000]]), tensor([[0.2500, 0.7500]]))
    """
    if not values.is_floating_point():
        raise InputError(f"the model returns {values.dtype}, not logits: remove its argmax")
    is_single = values.shape[1] == 1
    if kind != "probabilities":
        # Beside a constant 0, cross-entropy's gradient would round to 0 once the logit passed 17.
        return torch.cat([-values, values], 1) / 2 if is_single else values
    probabilities = torch.cat([1 - values.float(), values.float()], 1) if is_single else values.float()
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def label_pairs(logits: Tensor) -> Tensor:
    """From each label's logit, (N, ...), to those of its absence and presence, (N, 2, ...), as cross-entropy takes."""
    return torch.stack([-logits, logits], 1) / 2


def threshold_values(thresholds: Sequence[float], outputs: int, multi_label: bool) -> Tensor:
    """(1, outputs), what a model gives at its threshold. For two classes, that is their probabilities."""
    if len(thresholds) not in (1, outputs if multi_label else 1):
        raise InputError(f"there are {len(thresholds)} thresholds: give one, or with many labels one for each output")
    if outputs == 1 or multi_label:
        return torch.tensor(thresholds, dtype=torch.float32).expand(1, outputs)
    if outputs > 2:
        raise InputError(
            f"a threshold is for one output, two classes or many labels, and the model has {outputs} classes"
        )
    if not 0 < thresholds[0] < 1:
        raise InputError(
            "with two outputs, the threshold is on the probability of the second: give one between 0 and 1"
        )
    return torch.tensor([[1 - thresholds[0], thresholds[0]]])


def with_answers(logits: Tensor, answers: Tensor) -> Tensor:
    """Logits whose highest is clearly each image's answer, even in a tie. The gradient stays as it is.

    >>> with_answers(torch.tensor([[1.0, 2.0], [2.0, 2.0], [1.0, 2.0]]), torch.tensor([1, 0, 0]))
    tensor([[1.0000, 2.0000],
            [2.0030, 2.0000],
            [2.0030, 2.0000]])
    """
    own = logits.gather(1, answers[:, None])
    best_other = logits.detach().scatter(1, answers[:, None], -torch.inf).amax(1, keepdim=True)
    raised = best_other + CLEAR_LEAD * (1 + best_other.abs()) + (own - own.detach())
    return logits.scatter(1, answers[:, None], raised.where(best_other >= own, own))


def trace_output(model: Callable[[Tensor], Any], images: Tensor) -> TracedOutput:
    """Call a model, and find its final activation. What goes into a softmax or a sigmoid never saturates.

    The inside of TorchScript and of an ONNX file cannot be seen.

    >>> trace_output(lambda z: z.sigmoid().squeeze(1), torch.tensor([[40.0]]))
    TracedOutput(output=tensor([1.]), activation='sigmoid', pre_activation=tensor([[40.]]))
    """
    tracer = _ActivationTracer()
    with tracer:
        output = model(images)
    return tracer.last._replace(output=output) if tracer.last.output is logits_in(output) else TracedOutput(output)


class _ActivationTracer(TorchFunctionMode):
    last = TracedOutput(None)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in _ACTIVATIONS and args:
            self.last = TracedOutput(result, _ACTIVATIONS[name], args[0])
        elif args and args[0] is self.last.output:
            if name in _RESHAPING:
                self.last = TracedOutput(result, self.last.activation, self.last.pre_activation)
            elif result is args[0] or name == "__setitem__":
                # It has been changed in place.
                self.last = TracedOutput(None)
        return result
