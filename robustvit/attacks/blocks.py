"""The parts of an image that a search changes one at a time."""

from collections.abc import Iterator
from itertools import count, product
from math import ceil

import torch

Block = tuple[slice, slice, slice]


def sweeps(shape: torch.Size, first_grid: int) -> Iterator[Block]:
    """Without end: each channel's squares of a grid in random order, then those of a shifted grid, then a finer one.

    Unlike squares at random places, no query repeats another. Past single pixels, it starts again.
    """
    channels, height, width = shape
    side, grid = max(height, width), first_grid
    for sweep in count():
        size = ceil(side / grid)
        top, left = torch.randint(size, (2,)).tolist() if sweep % 2 == 0 and sweep else (0, 0)
        blocks = list(product(range(channels), range(-top, height, size), range(-left, width, size)))
        for number in torch.randperm(len(blocks)).tolist():
            channel, row, column = blocks[number]
            yield slice(channel, channel + 1), slice(max(row, 0), row + size), slice(max(column, 0), column + size)
        if sweep % 2 == 0:
            grid = first_grid if size == 1 else 2 * grid
