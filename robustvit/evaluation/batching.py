"""Calling a model in a way that it accepts, and that leaves what it computes unchanged."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robustvit.durations import require_time
from robustvit.errors import InputError, first_line
from robustvit.evaluation.outputs import LOWEST_LOGIT, output_values, require_finite
from robustvit.evaluation.progress import Progress
from robustvit.models.state import Snapshot
from robustvit.seeding import seeded

TRIAL_IMAGES = 4
# Tried, with the user's own batch size, on a model that takes batches of one size alone.
FIXED_SIZES = (*range(1, 17), 32, 64)
# As shares of the largest logit: how far two calls may differ and count as the same, how far the rest of a batch may
# move an output, and how far a cast may, by removing the rounding of 16-bit floats.
REPEAT_SLACK, BATCH_SLACK, CAST_SLACK = 1e-5, 0.02, 0.05

# From the model and one batch to a tensor with a row for each image.
Call = Callable[[nn.Module, Tensor], Tensor]


class BatchFormat(NamedTuple):
    """The batches that a model takes. With `cast`, its weights are made fp32 first."""

    fewest: int
    most: int
    dtype: torch.dtype
    cast: bool = False


class BatchedModel:
    """A model as a function from any number of images to its outputs, set up by trials on a few `images`.

    The model is frozen and cast to fp32 only as far as it then gives what it gave untouched.

    Attributes:
        adapts: Whether a call changes the model, as in test-time adaptation. Each call then starts afresh.
        repeatable: Whether the same seed gives the same outputs. If not, the model has a generator of its own.
        batch_dependent: Whether an image's outputs depend on the other images in its batch.
        passes: Forward plus backward passes so far, counting each image once in each.
    """

    def __init__(self, snapshot: Snapshot, images: Tensor, batch_size: int, progress: Progress) -> None:
        self.snapshot, self._spare, self.progress = snapshot, images, progress
        self.adapts, self.repeatable, self.batch_dependent, self.passes = False, True, False, 0
        self._format = BatchFormat(1, batch_size, torch.float32)

    def examine(self) -> None:
        """Until then, the model is taken to be an ordinary one."""
        self._find_format(self._format.most)
        images = self._spare[:TRIAL_IMAGES]
        outputs = self._trial(images)
        self.repeatable = _agree(self._trial(images), outputs, REPEAT_SLACK)
        if self.repeatable:
            outputs = self._simplify(images, outputs)
        else:
            # It adapts if a fresh start makes it repeat itself.
            self.adapts = True
            outputs = self._trial(images)
            self.adapts = self.repeatable = _agree(self._trial(images), outputs, REPEAT_SLACK)
        self.batch_dependent = self.repeatable and self._depends_on_batch(images, outputs)

    def __call__(self, call: Call, images: Tensor, batch_size: int | None = None) -> Tensor:
        fewest, most = self._format[:2]
        if fewest < most:
            most = max(batch_size or most, fewest)
        return torch.cat([self._run(call, batch) for batch in images.split(most)])

    @property
    def is_ordinary(self) -> bool:
        """Whether it is one fp32 function of each image and the seed, so that a copy can stand in for it."""
        return self.repeatable and not (self.adapts or self.batch_dependent) and self._format.dtype == torch.float32

    def count(self, batch: Tensor) -> None:
        self.passes += len(batch)
        self.progress.update(len(batch))
        require_time()

    def _run(self, call: Call, images: Tensor) -> Tensor:
        if self.adapts:
            self._use(self._format)
        missing = self._format.fewest - len(images)
        batch = torch.cat([images, self._filler(missing)]) if missing > 0 else images
        try:
            # A copy, because some models normalise in place.
            output = call(self.snapshot.model, batch.to(self.snapshot.device, self._format.dtype, copy=True))
        except Exception as error:  # The user's own code can fail in any way.
            shape = tuple(batch.shape[1:])
            raise InputError(
                f"the model fails on images of shape {shape}, in a batch of {len(batch)}: {first_line(error)}"
            ) from error
        self.count(batch)
        return output[: len(images)].to(images.device)

    def _filler(self, count: int) -> Tensor:
        return self._spare[torch.arange(count) % len(self._spare)]

    def _trial(self, images: Tensor) -> Tensor:
        with seeded(0):
            return require_finite(self(lambda model, batch: output_values(model(batch), len(batch)), images).float())

    def _use(self, batch_format: BatchFormat) -> None:
        self._format = batch_format
        self.snapshot.reset()
        if batch_format.cast:
            self.snapshot.model.float()

    def _formats(self, batch_size: int) -> Iterator[BatchFormat]:
        """The least intrusive come first. Batch statistics need two images, and an exported model may fix its batch."""
        dtypes = [each.dtype for each in self.snapshot.model.parameters() if each.is_floating_point()]
        precisions = [(torch.float32, False)]
        if other := next((dtype for dtype in dtypes if dtype != torch.float32), None):
            precisions += [(other, False), (torch.float32, True)]
        fixed = sorted({batch_size, *FIXED_SIZES})
        for sizes in [(1, batch_size), (2, max(2, batch_size)), *zip(fixed, fixed, strict=True)]:
            yield from (BatchFormat(*sizes, *precision) for precision in precisions)

    def _find_format(self, batch_size: int) -> None:
        first_fault = None
        for batch_format in self._formats(batch_size):
            self._use(batch_format)
            try:
                for count in (3, 1):
                    self._trial(self._filler(count))
            except InputError as fault:
                first_fault = first_fault or fault
            else:
                return
        assert first_fault is not None
        raise first_fault

    def _simplify(self, images: Tensor, untouched: Tensor) -> Tensor:
        """Freeze and cast the model, or else only freeze it, or else neither. Returns its outputs in the end."""
        model, batch_format = self.snapshot.model, self._format
        self._format = batch_format._replace(dtype=torch.float32, cast=True)
        model.float()
        for _ in range(2):
            for parameter in model.parameters():
                parameter.requires_grad = False
            with suppress(InputError):
                if _agree(outputs := self._trial(images), untouched, CAST_SLACK):
                    return outputs
            self._use(batch_format)
        return untouched

    def _depends_on_batch(self, images: Tensor, outputs: Tensor) -> bool:
        """Every other image is replaced by its negative. The rest keep their places, and so a random model's noise."""
        changed = images.clone()
        changed[1::2] = 1 - changed[1::2]
        return not _agree(self._trial(changed)[::2], outputs[::2], BATCH_SLACK)


def _agree(outputs: Tensor, reference: Tensor, tolerance: float) -> bool:
    largest = reference.masked_fill(reference <= LOWEST_LOGIT, 0).abs().max()
    return outputs.shape == reference.shape and bool((outputs - reference).abs().max() <= tolerance * largest)
