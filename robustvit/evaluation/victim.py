"""Any model, made into a function from images to fp32 logits that counts its passes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.attacks.boundary import boundary_pairs, unusual_images
from robustvit.attacks.tracing import Trace
from robustvit.errors import InputError
from robustvit.evaluation.batching import BatchedModel
from robustvit.evaluation.outputs import LOWEST_LOGIT, OutputReader, find_kind, output_values, require_finite
from robustvit.evaluation.progress import Progress
from robustvit.models.card import card_of
from robustvit.models.outputs import as_logits, trace_output, with_answers
from robustvit.models.state import Snapshot

# Enough calls to notice a defence that tosses one coin for each batch.
RANDOMNESS_CALLS = 12
RANDOMNESS_IMAGES = 8

# Calls a model on a batch. It gives the model's output, and the scores to attack in its place, if there are better.
Forward = Callable[[nn.Module, Tensor], tuple[Any, Tensor | None]]


class Victim:
    """The model under evaluation, examined on a few `images`. The highest logit is always the model's own answer.

    Args:
        classes: How many there are, as far as the caller knows. Only a model that returns labels needs it.

    Attributes:
        device: Where the attacks keep their tensors.
        first_outputs: What the model gave for those images.
        outputs: The number of logits. A single output z counts as two, (0, z).
        random: Whether two calls on the same images differ.
        keep: The only outputs that count, for a set with fewer classes than the model.
        assumptions: Sentences on what was guessed about the outputs, where a wrong guess would change the answers.
    """

    def __init__(
        self, snapshot: Snapshot, images: Tensor, batch_size: int, progress: Progress, classes: int | None = None
    ) -> None:
        self.model, self.model_device = snapshot.model, snapshot.device
        self.batch_size, self.progress = batch_size, progress
        # The scores are kept in float64, which Apple's GPUs lack. There, the model alone runs on the GPU.
        self.device = torch.device("cpu") if snapshot.device.type == "mps" else snapshot.device
        self.keep: Sequence[int] | None = None
        self.forward: Forward = _directly
        self.assumptions: list[str] = []

        self._images = images[:RANDOMNESS_IMAGES].to(self.device)
        self.batched = BatchedModel(snapshot, self._images, batch_size, progress)
        self.batch_dependent = self.batched.batch_dependent
        self.differentiable = False
        self._examine_outputs(classes)
        self.random = self._is_random()
        self.differentiable = self._can_differentiate()

    @property
    def outputs(self) -> int:
        return self.reader.count

    @property
    def classes(self) -> int:
        return self.outputs if self.keep is None else len(self.keep)

    @property
    def passes(self) -> int:
        return self.batched.passes

    def __call__(self, images: Tensor) -> Tensor:
        logits = self.batched(self._logits, images if self.differentiable else images.detach(), self.batch_size)
        if images.requires_grad and torch.is_grad_enabled():
            # A model that detaches its input then has a zero gradient, where attacks would crash on having none.
            logits = (logits if self.differentiable else logits.detach()) + 0 * images.flatten(1)[:, :1]
            logits.register_hook(self.batched.count)
        return logits

    @torch.no_grad()
    def draw(self, images: Tensor, draws: int = 1) -> Tensor:
        """Logits to judge by, shaped (draws, N, classes)."""
        return require_finite(torch.stack([self(images) for _ in range(draws)]))

    def through(self, forward: Forward) -> "Victim | None":
        """The same model, called in another way. None if that fails, or gives no gradient."""
        surrogate = copy(self)
        surrogate.forward = forward
        return surrogate if surrogate._can_differentiate() else None

    def padded(self, scores: Tensor) -> Tensor:
        """Scores (N, width) for the model's first outputs, as logits for all of them."""
        logits = as_logits(scores.float()).clamp_min(LOWEST_LOGIT)
        return F.pad(logits, (0, self.outputs - logits.shape[1]), value=LOWEST_LOGIT)

    def kept(self, logits: Tensor) -> Tensor:
        return logits if self.keep is None else logits[:, self.keep]

    def _logits(self, model: nn.Module, batch: Tensor) -> Tensor:
        output, scores = self.forward(model, batch)
        own = self.kept(self.reader(output_values(output, len(batch))))
        return with_answers(own if scores is None else self.kept(self.padded(scores)), own.argmax(1))

    def _examine_outputs(self, classes: int | None) -> None:
        activations = []

        def watched(model: nn.Module, batch: Tensor) -> Tensor:
            answer = trace_output(model, batch)
            activations.append(answer.activation)
            return output_values(answer.output, len(batch))

        values, unusual = self.batched(watched, self._images), self.batched(watched, unusual_images(self._images))
        self.first_outputs = as_logits(require_finite(values.float()))
        declared = card_of(self.model).outputs
        kind, count = find_kind(values, unusual, declared, activations[0]), self.first_outputs.shape[1]
        if kind == "labels":
            count = max(2, classes or 0, int(torch.cat([values, unusual]).max()) + 1, self._width_of_logits())
        elif kind != "logits" and activations[0] not in (None, "linear", "log_softmax"):
            self.forward = _pre_activation
        elif kind == "probabilities" and values.shape[1] == 1 and declared is None:
            self.assumptions.append(
                "The model's single output always lay between 0 and 1, so it was read as the probability of class 1."
            )
        self.reader = OutputReader(kind, count)

    def _width_of_logits(self) -> int:
        """Of the last scores inside a model that returns labels, whose highest they are. 0 if none are found."""

        def width(model: nn.Module, batch: Tensor) -> Tensor:
            trace = Trace(batch)
            labels = output_values(trace.run(model), len(batch))[:, 0]
            widths = [0] + [each.shape[1] for each in trace.scores if (each.argmax(1) == labels).all()]
            return torch.full_like(labels, max(widths[-2:]))

        with suppress(InputError):
            return int(self.batched(width, self._images).min())
        return 0

    def _is_random(self) -> bool:
        """Some of the images lie on the decision boundary, where the least noise changes even a label."""
        half = RANDOMNESS_IMAGES // 2
        on_boundary, _ = boundary_pairs(
            self, self._images[:half], torch.cat([self._images, unusual_images(self._images)])
        )
        logits = self.draw(torch.cat([self._images[:half], on_boundary]), RANDOMNESS_CALLS)
        usual = logits.masked_fill(logits <= LOWEST_LOGIT, 0).abs().mean()
        return bool((logits - logits[0]).abs().max() > 1e-5 * usual)

    def _can_differentiate(self) -> bool:
        """Whether it gives finite logits, and a backward pass that does not fail."""
        images, self.differentiable = self._images[:2].clone().requires_grad_(), True
        try:
            with torch.enable_grad():
                logits = self(images)
                torch.autograd.grad(logits.sum(), images)
        except (RuntimeError, IndexError, ValueError):
            return False
        return bool(logits.isfinite().all())


def _directly(model: nn.Module, batch: Tensor) -> tuple[Any, None]:
    return model(batch), None


def _pre_activation(model: nn.Module, batch: Tensor) -> tuple[Any, Tensor | None]:
    """What goes into a last softmax, sigmoid or tanh does not saturate."""
    answer = trace_output(model, batch)
    return answer.output, None if answer.pre_activation is None else answer.pre_activation.reshape(len(batch), -1)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. By default, an NVIDIA GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"device must be cpu, cuda, cuda:N or mps, not {str(name)!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {device}: torch finds {torch.cuda.device_count()} GPUs")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"the driver of {device} cannot run this torch: update it, or give --device cpu")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("there is no device mps: torch finds no Apple GPU")
    return device
