"""The images that the speed benchmarks read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

CIFAR_TRAIN, CIFAR_TEST = 50_000, 10_000


@dataclass(frozen=True)
class CifarChoice:
    """The images.

    Args:
        name: The speed benchmarks are defined on CIFAR-10 alone.
        root: Where it lies. Default: random pixels.
    """

    name: Literal["cifar10"] = "cifar10"
    root: str | None = None


RANDOM_PIXELS = CifarChoice()


@contextmanager
def cifar10_root(root: str | None, train_images: int) -> Iterator[tuple[str, str]]:
    """A root to read, and its label. Without a user's, random pixels in CIFAR-10's layout: speed ignores content."""
    if root is not None:
        yield root, "CIFAR-10"
        return
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, count in (("data_batch_1.bin", train_images), ("test_batch.bin", train_images // 5)):
            records = generator.integers(0, 256, (count, 1 + 3 * 32 * 32), dtype=np.uint8)
            records[:, 0] %= 10
            records.tofile(Path(folder, name))
        yield folder, "random pixels in CIFAR-10's layout"
