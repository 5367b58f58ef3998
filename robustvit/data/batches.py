"""Which images each rank takes at each step."""

from typing import NamedTuple

import numpy as np


class Share(NamedTuple):
    """One rank's images in order, the random integer that augments each, and the sizes of its batches."""

    indices: np.ndarray
    draws: np.ndarray
    sizes: list[int]

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The indices and draws of each."""
        cuts = np.cumsum(self.sizes[:-1], dtype=np.int64)
        return list(zip(np.split(self.indices, cuts), np.split(self.draws, cuts), strict=True))


def step_sizes(count: int, batch_size: int, world_size: int) -> list[int]:
    """Images in each step over all ranks. A tail that would leave a rank under two images borrows or is merged.

    >>> step_sizes(23, 8, 1), step_sizes(17, 8, 1), step_sizes(17, 8, 2), step_sizes(9, 4, 2)
    ([8, 8, 7], [8, 7, 2], [8, 5, 4], [4, 5])
    """
    whole, tail = divmod(count, batch_size)
    sizes = [min(batch_size, count - start) for start in range(0, count, batch_size)]
    least = min(2 * world_size, batch_size)
    if whole and 0 < tail < least:
        both = batch_size + tail
        sizes[-2:] = [both - least, least] if both >= 2 * least else [both]
    return sizes


def shard(order: np.ndarray, draws: np.ndarray, steps: list[int], rank: int, world_size: int) -> Share:
    """Deal each step's images to the ranks in turn, so that a step holds the same images for any number of ranks."""
    ends = np.cumsum(steps, dtype=np.int64)
    batches = [np.arange(end - size + rank, end, world_size) for end, size in zip(ends, steps, strict=True)]
    places = np.concatenate(batches) if batches else np.zeros(0, np.int64)
    return Share(order[places], draws[places], [len(batch) for batch in batches if len(batch)])
