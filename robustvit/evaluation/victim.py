"""Any model, made into a function from images to fp32 logits that counts its passes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.attacks.boundary import boundary_pairs, unusual_images
from robustvit.attacks.tracing import Trace
from robustvit.errors import InputError
from robustvit.evaluation.batching import BatchedModel
from robustvit.evaluation.outputs import LOWEST_LOGIT, OutputReader, find_kind, output_values, require_finite
from robustvit.evaluation.progress import Progress
from robustvit.evaluation.thresholds import with_thresholds
from robustvit.models.card import ModelCard, card_of
from robustvit.models.outputs import as_logits, trace_output, with_answers
from robustvit.models.state import Snapshot

# Enough calls to notice a defence that tosses one coin for each batch.
RANDOMNESS_CALLS = 12
RANDOMNESS_IMAGES = 8

# Calls a model on a batch. It gives the model's output, and the scores to attack in its place, if there are better.
Forward = Callable[[nn.Module, Tensor], tuple[Any, Tensor | None]]


class Twin(NamedTuple):
    """A faster copy of a model, and the images that it takes at once."""

    network: nn.Module
    bf16: bool
    batch_size: int


class Victim:
    """The model under evaluation, examined on a few `images`. The highest logit is always the model's own answer.

    Args:
        classes: How many there are, as far as the caller knows. Only a model that returns labels needs it.
        multi_label: Whether each output decides a label of its own, which is present where its logit is above 0.

    Attributes:
        device: Where the attacks keep their tensors.
        outputs: The number of logits. A single output z counts as two, (0, z).
        random: Whether two calls on the same images differ.
        keep: The only outputs that count, for a set with fewer classes than the model.
        view: From those logits to two, for an attack on one part of the decision.
        twins: Faster copies to search on, by whether they work in bf16.
        assumptions: Sentences on what was guessed about the outputs, where a wrong guess would change the answers.
    """

    reader: OutputReader

    def __init__(
        self,
        snapshot: Snapshot,
        images: Tensor,
        batch_size: int,
        progress: Progress,
        classes: int | None = None,
        multi_label: bool = False,
    ) -> None:
        self.model, self.model_device = snapshot.model, snapshot.device
        self.batch_size, self.progress, self.multi_label = batch_size, progress, multi_label
        # The scores are kept in float64, which Apple's GPUs lack. There, the model alone runs on the GPU.
        self.device = torch.device("cpu") if snapshot.device.type == "mps" else snapshot.device
        self.keep: Sequence[int] | None = None
        self.view: Callable[[Tensor], Tensor] | None = None
        self.forward: Forward = _directly
        self.twins: dict[bool, Twin] = {}
        self.assumptions: list[str] = []
        self.random, self.differentiable, self.knows_its_classes = False, False, True

        self._images = images[:RANDOMNESS_IMAGES].to(self.device)
        self.batched = BatchedModel(snapshot, self._images, batch_size, progress)
        self._examine(classes)

    def _examine(self, classes: int | None) -> None:
        self.batched.examine()
        self._examine_outputs(classes)
        self.random = self._is_random()
        self.differentiable = self._can_differentiate()

    @property
    def batch_dependent(self) -> bool:
        return self.batched.batch_dependent

    @property
    def outputs(self) -> int:
        return self.reader.count

    @property
    def classes(self) -> int:
        if self.view:
            return 2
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
        surrogate.forward, surrogate.twins = forward, {}
        return surrogate if surrogate._can_differentiate() else None

    def on(self, twin: Twin | None) -> Self:
        """The model as a twin computes it, or as it is."""
        if twin is None:
            return self

        def forward(_: nn.Module, batch: Tensor) -> tuple[Any, Tensor | None]:
            with torch.autocast(batch.device.type, torch.bfloat16, enabled=twin.bf16, cache_enabled=False):
                return self.forward(twin.network, batch)

        fast = copy(self)
        fast.forward, fast.batch_size = forward, twin.batch_size
        return fast

    def viewed(self, view: Callable[[Tensor], Tensor]) -> Self:
        """The same model, with a `view`."""
        viewed = copy(self)
        viewed.view, viewed.multi_label = view, False
        return viewed

    def card(self, recorded: ModelCard) -> ModelCard:
        """The model's card, as far as it fits the outputs that were seen."""
        return recorded.for_outputs(self.outputs)

    def padded(self, scores: Tensor) -> Tensor:
        """Scores (N, width) for the model's first outputs, as logits for all of them."""
        logits = as_logits(scores.float()).clamp_min(LOWEST_LOGIT)
        return self.reader.shifted(F.pad(logits, (0, self.outputs - logits.shape[1]), value=LOWEST_LOGIT))

    def kept(self, logits: Tensor) -> Tensor:
        logits = logits if self.keep is None else logits[:, self.keep]
        return self.view(logits) if self.view else logits

    def _logits(self, model: nn.Module, batch: Tensor) -> Tensor:
        output, scores = self.forward(model, batch)
        own = self.kept(self.reader(output_values(output, len(batch))))
        attacked = own if scores is None else self.kept(self.padded(scores))
        return own if self.multi_label else with_answers(attacked, own.argmax(1))

    def _examine_outputs(self, classes: int | None) -> None:
        activations = []

        def watched(model: nn.Module, batch: Tensor) -> Tensor:
            answer = trace_output(model, batch)
            activations.append(answer.activation)
            return output_values(answer.output, len(batch))

        values, unusual = self.batched(watched, self._images), self.batched(watched, unusual_images(self._images))
        count = as_logits(require_finite(values.float())).shape[1]
        declared = card_of(self.model).outputs
        kind = find_kind(values, unusual, declared, activations[0])
        if kind == "labels":
            count = max(2, classes or 0, int(torch.cat([values, unusual]).max()) + 1, self._width_of_logits())
        elif kind != "logits" and activations[0] not in (None, "linear", "log_softmax"):
            self.forward = _pre_activation
        elif kind == "probabilities" and values.shape[1] == 1 and declared is None:
            self.assumptions.append(
                "The model's single output always lay between 0 and 1, so it was read as the probability of class 1."
            )
        if self.multi_label and activations[0] in ("softmax", "log_softmax"):
            raise InputError("the images have many labels each, and the model ends in a softmax, which picks one")
        self._use(OutputReader(kind, count), torch.cat([values, unusual]))

    def _use(self, reader: OutputReader, values: Tensor) -> None:
        """Read the outputs, of which these are some, as the model's threshold decides."""
        card = card_of(self.model)
        if card.multi_label and not self.multi_label:
            raise InputError("the model was trained on many labels: give the images' as (N, labels) of 0 and 1")
        self.reader, assumption = with_thresholds(reader, values, card.thresholds, self.multi_label)
        self.assumptions += [assumption] if assumption else []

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
