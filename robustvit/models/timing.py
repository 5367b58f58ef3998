"""What one pass through a network costs. A pass is forward, or backward to the input, for one image."""

import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

# A timing covers about this many operations on a CPU: enough to fill its kernels, and a second or two of one core.
TIMED_OPERATIONS = 1e11
SHORTEST_TIMING = 0.25


@torch.no_grad()
def pass_operations(model: Callable[[Tensor], Tensor], images: Tensor) -> int:
    """Counted on the first two images, as a BatchNorm that uses the batch's statistics may need that many."""
    with FlopCounterMode(display=False) as counter:
        model(few := images[:2])
    return max(counter.get_total_flops() // len(few), 1)


def images_to_time(operations: float, batch_size: int, device: torch.device) -> int:
    """How many images, of so many operations each, stand for a batch. Only a whole one fills a GPU."""
    return batch_size if device.type != "cpu" else min(batch_size, max(2, int(TIMED_OPERATIONS / operations)))


def clock(device: torch.device) -> float:
    """Seconds, once the device has caught up."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def pass_seconds(model: Callable[[Tensor], Tensor], images: Tensor) -> float:
    """Half of what an image's input gradient takes, in such a batch."""

    def differentiate() -> None:
        with torch.enable_grad():
            point = images.detach().requires_grad_()
            torch.autograd.grad(model(point).sum(), point)

    differentiate()
    started, calls = clock(images.device), 0
    while (spent := clock(images.device) - started) < SHORTEST_TIMING or not calls:
        differentiate()
        calls += 1
    return spent / (2 * calls * len(images))
