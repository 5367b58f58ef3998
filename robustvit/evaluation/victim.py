"""Any model, made into a function from images to fp32 logits that counts its passes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.attacks.surrogates import Call, directly
from robustvit.durations import require_time
from robustvit.errors import InputError
from robustvit.evaluation.batching import Runner
from robustvit.evaluation.outputs import Squash, find_squash, require_finite, unsquashed
from robustvit.evaluation.progress import Meter
from robustvit.models.state import Snapshot

# Enough calls to notice a defence that tosses one coin for each batch.
RANDOMNESS_CALLS = 12
RANDOMNESS_IMAGES = 8


class Victim:
    """The model under evaluation, examined on a few `images`.

    Attributes:
        device: Where the attacks keep their tensors.
        first_outputs: What the model gave for those images.
        outputs: The number of logits. A single output z counts as two, (0, z).
        random: Whether two calls on the same images differ.
        squash: The softmax, sigmoid or tanh that the model ends in, which is then undone.
        keep: The only outputs that count, for a set with fewer classes than the model.
        passes: Forward plus backward passes so far, counting each image once in each.
    """

    def __init__(
        self, snapshot: Snapshot, images: Tensor, batch_size: int, meter: Meter, classes: int | None = None
    ) -> None:
        self.model, self.batch_size, self.meter, self.passes = snapshot.model, batch_size, meter, 0
        # The scores are kept in float64, which Apple's GPUs lack. There, the model alone runs on the GPU.
        self.device = torch.device("cpu") if snapshot.device.type == "mps" else snapshot.device
        self.squash: Squash | None = None
        self.keep: Sequence[int] | None = None

        images = images[:RANDOMNESS_IMAGES].to(self.device)
        self.runner = Runner(snapshot, images, batch_size, self._count)
        self.model_device, self.batch_dependent = snapshot.device, self.runner.batch_dependent
        self.assumptions: list[str] = []
        outputs = self.draw(images, RANDOMNESS_CALLS)
        self.first_outputs, self.outputs = outputs[0], outputs.shape[2]
        self.random = bool(((outputs - outputs[0]).abs() > 1e-5 * outputs.abs().median()).any())
        self.squash = find_squash(outputs[0])
        self.differentiable = self.can_differentiate(directly, images)

    @property
    def classes(self) -> int:
        return self.outputs if self.keep is None else len(self.keep)

    def __call__(self, images: Tensor) -> Tensor:
        return self._logits(directly, images if self.differentiable else images.detach(), images)

    def through(self, call: Call) -> Model:
        """The model as `call` runs it."""
        return lambda images: self._logits(call, images, images)

    def can_differentiate(self, call: Call, images: Tensor) -> bool:
        """Whether `call` gives finite logits of the right shape, and a backward pass that does not fail."""
        images = images[:2].clone().requires_grad_()
        try:
            with torch.enable_grad():
                logits = self.through(call)(images)
                torch.autograd.grad(logits.sum(), images)
        except (RuntimeError, IndexError, ValueError):
            return False
        return logits.shape[1] == self.classes and bool(logits.isfinite().all())

    @torch.no_grad()
    def draw(self, images: Tensor, draws: int = 1) -> Tensor:
        """Logits to judge by, shaped (draws, N, classes)."""
        return require_finite(torch.stack([self._logits(directly, images, images) for _ in range(draws)]))

    def _logits(self, call: Call, given: Tensor, images: Tensor) -> Tensor:
        logits = unsquashed(self.runner(call, given), self.squash)
        # A surrogate may give fewer outputs, and is then not used.
        if self.keep is not None and logits.shape[1] == self.outputs:
            logits = logits[:, self.keep]
        if images.requires_grad and torch.is_grad_enabled():
            # A model that detaches its input then has a zero gradient, where attacks would crash on having none.
            logits = (logits if given.requires_grad else logits.detach()) + 0 * images.flatten(1)[:, :1]
            logits.register_hook(self._count)
        return logits

    def _count(self, batch: Tensor) -> None:
        self.passes += len(batch)
        self.meter.update(len(batch))
        require_time()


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
