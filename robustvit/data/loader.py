"""The iterables that training and validation read. They need no Trainer."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from robustvit.data.batches import Share, shard, step_sizes
from robustvit.data.extra import ExtraImages
from robustvit.data.images import ImageSet
from robustvit.data.python_data import PythonImages
from robustvit.data.threads import default_workers
from robustvit.data.torch_backend import TorchBackend, is_resident
from robustvit.data.transforms import Transform
from robustvit.data.whole_photos import WholePhotos
from robustvit.errors import InputError

# Extra images are read and sent to the device for this many batches at once, so that few steps wait for a copy.
BATCHES_IN_A_BLOCK = 16


def has_dali() -> bool:
    return find_spec("nvidia") is not None and find_spec("nvidia.dali") is not None


def choose_backend(asked: str, images: ImageSet, size: int, device: torch.device) -> str:
    """`dali` or `torch`. `auto` is DALI where installed, but for resident sets that no GPU has to enlarge."""
    if isinstance(images, PythonImages | WholePhotos):
        return "torch"
    if asked == "dali" and not has_dali():
        raise InputError("data.backend is dali, but DALI is not installed: use torch, or install nvidia-dali-cuda120")
    if asked != "auto":
        return asked
    enlarged_on_gpu = device.type == "cuda" and size > (images.side or 0)
    return "dali" if has_dali() and (enlarged_on_gpu or not is_resident(images, device)) else "torch"


class ImageLoader:
    """Yields float32 (N, C, H, W) images in [0, 1] and int64 labels, both on `device`.

    Over all ranks, an epoch holds each image once. Order and augmentation depend on `seed` and the epoch alone.

    Args:
        batch_size: In total over the ranks.
        shuffle: For training. It needs an image for each rank, as they must all take the same number of steps.
        augment: Crop at random and mirror, unless `crop` or `flip` is off.
    """

    def __init__(
        self,
        images: ImageSet,
        batch_size: int,
        size: int,
        *,
        shuffle: bool = False,
        augment: bool = False,
        crop: bool = True,
        flip: bool = True,
        seed: int = 0,
        backend: str = "auto",
        device: torch.device | str = "cpu",
        rank: int = 0,
        world_size: int = 1,
        workers: int | None = None,
    ) -> None:
        if batch_size % world_size:
            raise InputError(f"data.batch_size {batch_size} is the total, and {world_size} devices do not divide it")
        if shuffle and len(images) < world_size:
            raise InputError(f"{len(images)} training images are too few for {world_size} devices")
        self.images, self.shuffle, self.seed = images, shuffle, seed
        self.device, self.rank, self.world_size = torch.device(device), rank, world_size
        self.backend = choose_backend(backend, images, size, self.device)
        self._steps = step_sizes(len(images), batch_size, world_size)
        self.epoch = self.first_batch = 0
        self.transform = transform = Transform(size, crop=augment and crop, flip=augment and flip)
        workers = workers or default_workers()
        self._batches: Callable[[Share], Iterator[Tensor]]
        if isinstance(images, PythonImages):
            self._batches = partial(images.batches, transform=transform, device=self.device)
        elif self.backend == "dali":
            from robustvit.data.dali_backend import DaliBackend

            largest_batch = math.ceil(max(self._steps, default=1) / world_size)
            self._batches = DaliBackend(images, transform, self.device, workers, largest_batch).batches
        else:
            self._batches = TorchBackend(images, transform, self.device, workers).batches

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return sum(size > self.rank for size in self._steps)

    def set_epoch(self, epoch: int, first_batch: int = 0) -> None:
        """Choose the epoch. The next pass, and only that one, starts from `first_batch`."""
        self.epoch, self.first_batch = epoch, first_batch

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        # A generator reads the epoch at its first batch. Lightning calls iter() before the hooks that set it.
        first_batch, self.first_batch = self.first_batch, 0
        order, draws = self.images.epoch(np.random.default_rng([self.seed, self.epoch]), self.shuffle)
        done = sum(self._steps[:first_batch])
        share = shard(order[done:], draws[done:], self._steps[first_batch:], self.rank, self.world_size)
        if share.sizes:
            labels = torch.from_numpy(self.images.truth(share.indices)).to(self.device)
            yield from zip(self._batches(share), labels.split(share.sizes), strict=True)


class MixedLoader:
    """Adds `count` extra images, drawn with replacement and augmented alike, to each of a loader's batches."""

    def __init__(self, loader: ImageLoader, extra: ExtraImages, count: int) -> None:
        self.loader, self.extra, self.count = loader, extra, count

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int, first_batch: int = 0) -> None:
        self.loader.set_epoch(epoch, first_batch)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        block: list[tuple[Tensor, Tensor]] = []
        for index, (images, labels) in enumerate(self.loader, self.loader.first_batch):
            number, position = divmod(index, BATCHES_IN_A_BLOCK)
            if position == 0 or not block:
                block = self._block(number)
            yield torch.cat([images, block[position][0]]), torch.cat([labels, block[position][1]])

    def _block(self, number: int) -> list[tuple[Tensor, Tensor]]:
        loader, sizes = self.loader, [self.count] * BATCHES_IN_A_BLOCK
        generator = np.random.default_rng([loader.seed, loader.epoch, loader.rank + 1, number])
        images = self.extra.take(generator.integers(len(self.extra), size=sum(sizes)))
        share = Share(np.arange(len(images)), generator.integers(2**62, size=len(images)), sizes)
        batches = TorchBackend(images, loader.transform, loader.device, workers=1).batches(share)
        return list(zip(batches, torch.from_numpy(images.labels).to(loader.device).split(sizes), strict=True))
