"""Any model, made into a function from images to fp32 logits that counts its passes, and handed back untouched."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from robustvit.attacks.pgd import Model
from robustvit.attacks.surrogates import Call, directly
from robustvit.specs.errors import InputError, first_line

# Enough calls to notice a defence that tosses one coin for each batch.
RANDOMNESS_CALLS = 12
RANDOMNESS_IMAGES = 8
# Stands for the -inf of a masked class, which would turn margins and their gradients into NaN.
LOWEST_LOGIT = -1e30


class Subject:
    """The model under evaluation, examined on a few `images`.

    Attributes:
        outputs: The number of logits. A single output z counts as two, (0, z).
        random: Whether two calls on the same images differ.
        probabilities: Whether the model ends in a softmax, which is then undone by a logarithm.
        keep: The only outputs that count, for a set with fewer classes than the model.
        passes: Forward plus backward passes so far, counting each image once in each.
    """

    def __init__(self, model: nn.Module, images: Tensor, batch_size: int, meter: tqdm) -> None:
        self.model, self.batch_size, self.meter, self.device = model, batch_size, meter, images.device
        self.passes, self.probabilities = 0, False
        self.keep: Sequence[int] | None = None

        images = images[: min(batch_size, RANDOMNESS_IMAGES)]
        try:
            outputs = self.draw(images, RANDOMNESS_CALLS)
        except (RuntimeError, AssertionError) as error:
            shape = tuple(images.shape[1:])
            raise InputError(f"the model fails on images of shape {shape}: {first_line(error)}") from error
        self.outputs = outputs.shape[2]
        self.random = bool(((outputs - outputs[0]).abs() > 1e-5 * outputs.abs().median()).any())
        totals = outputs.sum(2)
        self.probabilities = bool(outputs.min() >= 0) and torch.allclose(totals, torch.ones_like(totals), atol=1e-3)
        self.differentiable = True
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
        batches = images.split(self.batch_size)
        logits = torch.stack(
            [torch.cat([self._logits(directly, batch, batch) for batch in batches]) for _ in range(draws)]
        )
        if not logits.isfinite().all():
            raise InputError("the model returns NaN or infinite logits for images in [0, 1]")
        return logits

    def _logits(self, call: Call, given: Tensor, images: Tensor) -> Tensor:
        # A copy, because some models normalise in place.
        logits = _as_logits(call(self.model, given.clone()), len(images)).to(images.device)
        if self.probabilities and logits.min() >= 0 and logits.max() <= 1:
            logits = logits.clamp_min(torch.finfo(logits.dtype).tiny).log()
        logits = (logits if self.keep is None else logits[:, self.keep]).clamp_min(LOWEST_LOGIT)
        self._count(logits)
        if images.requires_grad and torch.is_grad_enabled():
            # A model that detaches its input then has a zero gradient, where attacks would crash on having none.
            logits = logits + 0 * images.flatten(1)[:, :1]
            logits.register_hook(self._count)
        return logits

    def _count(self, batch: Tensor) -> None:
        self.passes += len(batch)
        self.meter.update(len(batch))


def _as_logits(output: Any, count: int) -> Tensor:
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
    if not output.is_floating_point():
        raise InputError(f"the model returns {output.dtype}, not logits: remove its argmax")
    # `squeeze()` in a model drops the class axis of a single logit, and the batch axis of a single image.
    if output.ndim < 2 and (count == 1 or output.numel() == count):
        output = output.reshape(count, -1)
    if output.ndim < 2 or len(output) != count or output.numel() != count * output.shape[1]:
        raise InputError(f"the model returns shape {tuple(output.shape)} for {count} images, not (images, classes)")
    logits = output.flatten(1).float()
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. By default, a GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {str(name)!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {device}: torch finds {torch.cuda.device_count()} GPUs")
    return device


def _set_training(model: nn.Module, training: bool) -> None:
    # A module from torch.export has one mode, and refuses the call.
    with suppress(NotImplementedError):
        model.train(training)


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Hold `model` on `device`, frozen, in eval mode and in true fp32. Afterwards it is exactly as it was."""
    modes = [(module, module.training) for module in model.modules()]
    parameters = [(each, each.data, each.grad, each.requires_grad) for each in model.parameters()]
    buffers = [(module, *named) for module in model.modules() for named in module.named_buffers(recurse=False)]
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        try:
            for parameter, *_ in parameters:
                parameter.grad, parameter.requires_grad = None, False
            for module, name, buffer in buffers:
                setattr(module, name, buffer.clone())
            _set_training(model.to(device, torch.float32), False)
            yield
        finally:
            # Some layers do work in `train()`, such as taking a merged adapter out of their weights.
            _set_training(model, modes[0][1])
            for module, training in modes:
                module.training = training
            for parameter, data, grad, requires_grad in parameters:
                parameter.data = data
                parameter.grad, parameter.requires_grad = grad, requires_grad
            for module, name, buffer in buffers:
                setattr(module, name, buffer)
