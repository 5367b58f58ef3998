"""The estimator of time. A job counts its passes, and `pass_seconds` times one on the job's own model.

A pass is forward, or backward to the input, for one image. Once the job runs, `durations.time_left` takes over.
"""

import time
from collections.abc import Callable, Sequence
from statistics import median

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from robustvit.seeding import seeded

# A call that takes this long fills the device, so that a larger batch would be no faster for each image.
ENOUGH_SECONDS = 0.4
MOST_CALLS = 7


def pass_seconds(
    model: Callable[[Tensor], Tensor], images: Tensor, *, gradients: bool = True, weights: Sequence[Tensor] = ()
) -> float:
    """What a pass takes in a batch like this one, of which only as much is run as takes a second or so.

    No random state changes, and no `.grad` is set.

    Args:
        gradients: Without them, only forward passes are timed.
        weights: The backward pass also goes to these, as in training.
    """

    def run(batch: Tensor) -> int:
        with torch.set_grad_enabled(gradients):
            logits = model(point := batch.detach().requires_grad_(gradients))
            if not logits.requires_grad:
                return len(batch)
            torch.autograd.grad(logits.sum(), [point, *weights], allow_unused=True)
            return 2 * len(batch)

    with seeded(0):
        # Two, as a BatchNorm that uses the batch's statistics may need that many. The first call loads kernels.
        passes = run(batch := images[:2])
        while len(batch) < len(images):
            batch, started = images[: 2 * len(batch)], clock(images.device)
            passes = run(batch)
            if clock(images.device) - started > ENOUGH_SECONDS:
                break
        return call_seconds(lambda: run(batch), images.device) / passes


def call_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The median of a few calls, for work that is no pass, such as an optimiser's step."""
    timings: list[float] = []
    while len(timings) < MOST_CALLS and sum(timings) < ENOUGH_SECONDS:
        started = clock(device)
        work()
        timings.append(clock(device) - started)
    return median(timings)


@torch.no_grad()
def pass_operations(model: Callable[[Tensor], Tensor], images: Tensor) -> int:
    """The arithmetic of a pass. It needs no clock and no weights, so it also works on the meta device."""
    with FlopCounterMode(display=False) as counter:
        model(few := images[:2])
    return max(counter.get_total_flops() // len(few), 1)


def clock(device: torch.device) -> float:
    """Seconds, once the device has caught up."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
