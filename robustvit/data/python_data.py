"""A caller's Dataset, DataLoader or pair of tensors as an ImageSet."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils import data as torch_data
from torch.utils.data import DataLoader

from robustvit.data import checks
from robustvit.data.batches import Share
from robustvit.data.copies import Picture, is_lossy
from robustvit.data.images import Effort, ImageSet, Indices
from robustvit.data.python_sources import DatasetSource, TensorSource, Workers, in_batches, seed_generators
from robustvit.data.spec import DataSpec
from robustvit.data.threads import progress
from robustvit.data.transforms import Transform, resized
from robustvit.errors import InputError
from robustvit.imaging.digests import DIGEST, digest_bytes, digest_pixels, group_hashes
from robustvit.imaging.preprocess import Preprocess
from robustvit.seeding import seeded
from robustvit.text import as_text

log = logging.getLogger(__name__)
# A sampler that goes through its set more often than this is taken to have no end.
MOST_REPEATS = 100


@dataclass(frozen=True, eq=False, repr=False)
class PythonImages(ImageSet):
    """Floats of any shape, read from `source` whenever they are asked for. `side` is None if they are not square.

    Args:
        rows: Each image's index in the caller's data, beneath any Subset. It is the image's id too.
        weights: A weighted sampler's, for each row of the source.
        size: The side that the images are resized to, if any.
    """

    from_python = True
    source: TensorSource | DatasetSource
    rows: np.ndarray
    weights: np.ndarray | None = None
    workers: Workers = Workers()  # noqa: RUF009 (frozen)
    size: int | None = None

    @classmethod
    def of(cls, source: TensorSource | DatasetSource, rows: np.ndarray | None = None) -> Self:
        rows = np.arange(len(source.labels)) if rows is None else rows
        _, height, width = source.shape
        labels, label_sets = source.labels[rows], None
        if labels.ndim == 2:
            label_sets, labels = np.unique(labels, axis=0, return_inverse=True)
            if (label_sets.sum(1) == 1).all():
                raise InputError("each image has just one of the labels, so they are one-hot: take their argmax")
        side = height if height == width else None
        return cls(labels.ravel(), list(map(str, rows)), side, source, rows, label_sets=label_sets)

    def subset(self, indices: Indices) -> Self:
        return replace(super().subset(indices), rows=self.rows[np.asarray(indices, dtype=np.int64)])

    def shape(self, size: int | None = None) -> tuple[int, int, int]:
        channels, height, width = self.source.shape
        return channels, self.size or height, self.size or width

    def read(self, indices: Indices, size: int | Preprocess | None = None) -> Tensor:
        """Float32 (N, C, H, W) as they were given, whatever `size`. Random transforms draw the same each time."""
        rows = self.rows[np.asarray(indices, dtype=np.int64)]
        return self._batch(rows, rows, Transform(0))

    def checksums(self) -> list[bytes]:
        rows = progress(range(len(self)), "Hashing")
        return [hashlib.sha256(self.read([row]).cpu().numpy().tobytes()).digest() for row in rows]

    def image(self, index: int) -> Image.Image:
        levels = checks.levels(self.read([index])[0]).round().astype(np.uint8)
        return Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0]).convert("RGB")

    def picture(self, index: int) -> Picture:
        row = int(self.rows[index])
        path = self.source.path(row)
        return Picture(self.source.forms(row)[0], path is not None and is_lossy(path))

    def batches(self, share: Share, transform: Transform, device: torch.device) -> Iterator[Tensor]:
        calls = [(self.rows[indices], draws, transform) for indices, draws in share.batches()]
        return (batch.to(device) for batch in self.workers.map(self._batch, calls))

    def epoch(self, generator: np.random.Generator, shuffle: bool) -> tuple[np.ndarray, np.ndarray]:
        if not shuffle:
            return np.arange(len(self)), self.rows
        order, draws = super().epoch(generator, shuffle)
        if self.weights is not None:
            weights = self.weights[self.rows]
            order = generator.choice(len(self), len(self), p=weights / weights.sum())
        return order, draws

    def _fill_digests(self, digests: np.ndarray, effort: Effort) -> None:
        workers = self.workers if effort == Effort.PIXELS else Workers()
        calls = [(rows, effort) for rows in in_batches(self.rows)]
        batches = progress(workers.map(self._digests, calls), "Looking for copies", len(calls), "batches")
        digests[:] = np.concatenate(list(batches))

    def _digests(self, rows: np.ndarray, effort: Effort) -> np.ndarray:
        digests = np.zeros(len(rows), DIGEST)
        for digest, row in zip(digests, rows.tolist(), strict=True):
            if path := self.source.path(row):
                digest_bytes(digest, path, whole=effort > Effort.TAIL)
            if effort == Effort.PIXELS:
                for index, form in enumerate(self.source.forms(row)):
                    digest_pixels(digest, index, form)
        return digests

    def _batch(self, rows: np.ndarray, draws: np.ndarray, transform: Transform) -> Tensor:
        images = self.source.read(rows, draws)
        if transform.crop or transform.flip:
            height, width = images.shape[2:]
            side = min(height, width)
            padded = functional.pad(images, [transform.padding(side)] * 4)
            for index, (top, left) in enumerate(transform.corners(draws, side)):
                images[index] = padded[index, :, top : top + height, left : left + width]
            mirrored = torch.from_numpy(transform.mirrored(draws))
            images[mirrored] = images[mirrored].flip(3)
        return resized(images, self.size) if self.size else images


def python_images(data: Any, spec: DataSpec, labelled: bool = True) -> tuple[PythonImages, tuple[str, ...]]:
    """The images at `spec.size`, checked on their first batch, and their own class names if they have any.

    Unless they must be `labelled`, they may come without labels.
    """
    names: tuple[str, ...] = ()
    if not labelled and isinstance(data, Tensor | np.ndarray):
        data = data, np.zeros(len(data), np.int64)
    if isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[0], Tensor | np.ndarray):
        images = PythonImages.of(_tensor_source(*data))
    else:
        images, names = _open_dataset(data, spec.workers or 0, labelled)
    if spec.group is not None and (groups := images.source.groups(images.rows, spec.group)):
        images = replace(images, groups=group_hashes(groups))
    return replace(images, size=spec.size), names


def loader_batch_size(data: Any) -> int | None:
    """None for anything but a DataLoader."""
    return getattr(data.batch_sampler, "batch_size", None) if isinstance(data, DataLoader) else None


def _tensor_source(images: Tensor | np.ndarray, labels: Any) -> TensorSource:
    checks.require_channels_first(images.shape[1:])
    return TensorSource(images, labels)


def _open_dataset(data: Any, worker_count: int, labelled: bool) -> tuple[PythonImages, tuple[str, ...]]:
    """A Dataset, or the part of one that a DataLoader gives."""
    dataset: Any = data.dataset if isinstance(data, DataLoader) else data
    _require_indexed(dataset)
    rows, weights, collate, workers = np.arange(len(dataset)), None, None, Workers(worker_count)
    if isinstance(data, DataLoader) and len(rows):
        rows, weights = _sampled(data, len(rows))
        collate = None if data.collate_fn is torch_data.default_collate else data.collate_fn
        workers = Workers(worker_count or data.num_workers, data.worker_init_fn, data.multiprocessing_context)
    if not len(rows):
        raise InputError("the data is empty: check its path, its filter and its indices")
    while type(dataset) is torch_data.Subset:
        indices, dataset = np.asarray(dataset.indices, dtype=np.int64), cast(Any, dataset.dataset)
        rows = indices[rows] % len(dataset)
    is_in_memory = type(dataset) is torch_data.TensorDataset and len(rows) == len(dataset.tensors[0])
    if is_in_memory and collate is None and labelled:
        images = PythonImages.of(_tensor_source(*checks.image_and_label(dataset.tensors)), rows)
    else:
        source = DatasetSource(dataset, rows, collate, workers, labelled)
        images = replace(PythonImages.of(source, rows), workers=workers)
    if weights is not None:
        images = replace(images, weights=np.bincount(rows, weights) / np.bincount(rows).clip(1))
    names = _class_names(dataset)
    # Names that do not cover the labels are of something else, as after a subclass has renumbered its classes.
    are_covered = (
        images.labels.max() < len(names) if images.label_sets is None else len(images.label_sets.T) == len(names)
    )
    return images, names if are_covered and len(names) == len(set(names)) else ()


def _require_indexed(dataset: Any) -> None:
    if isinstance(dataset, Mapping):
        raise InputError(f"the data is a dict of {', '.join(map(str, islice(dataset, 5)))}: give one Dataset of it")
    if isinstance(dataset, Tensor | np.ndarray):
        raise InputError("the images have no labels: give both, as (images, labels)")
    if isinstance(dataset, torch_data.IterableDataset | Iterator):
        raise InputError(
            "an IterableDataset or other stream cannot be split, shuffled by seed or resumed: give a Dataset with "
            "__len__ and __getitem__, or list(dataset) if it fits in memory"
        )
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            "the data must be a Dataset (with __len__ and __getitem__) or DataLoader of (image, label), a pair of "
            f"tensors, or a path, not a {type(dataset).__name__}"
        )


def _sampled(loader: DataLoader, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The indices that a loader can give, and their weights if it favours some."""
    batches: Any = loader.batch_sampler
    if batches is None or type(loader).__iter__ is not DataLoader.__iter__:
        raise InputError("this DataLoader makes its batches in a way of its own: give a Dataset of single images")
    sampler: Any = batches.sampler if type(batches) is torch_data.BatchSampler else None
    if isinstance(sampler, torch_data.DistributedSampler):
        return np.arange(len(sampler.dataset)), None  # type: ignore[arg-type]
    if type(sampler) is torch_data.SubsetRandomSampler:
        return np.sort(np.asarray(sampler.indices, dtype=np.int64)), None
    if type(sampler) in (torch_data.RandomSampler, torch_data.WeightedRandomSampler):
        is_weighted = hasattr(sampler, "weights")
        weights = sampler.weights.cpu().numpy() if is_weighted else np.ones(len(sampler.data_source))
        rows = np.flatnonzero(weights)
        if len(sampler) != len(rows):
            log.warning(f"The sampler's num_samples of {len(sampler):,} is not used: a pass has {len(rows):,} images.")
        # Without replacement, a whole pass holds each image once whatever its weight.
        favours_some = is_weighted and (sampler.replacement or len(sampler) < len(rows))
        return rows, weights[rows] if favours_some else None
    # A sampler of the caller's own is tried twice.
    passes = []
    with seeded(0):
        for seed in range(2):
            seed_generators(seed)
            indices = chain.from_iterable(batches) if sampler is None else sampler
            passes.append(np.sort(np.fromiter(islice(indices, MOST_REPEATS * count), np.int64)))
    if not np.array_equal(passes[0], passes[1]) or len(passes[0]) == MOST_REPEATS * count:
        raise InputError(
            f"the DataLoader's {type(batches if sampler is None else sampler).__name__} never ends, or picks other "
            "images at each pass, which cannot be resumed: use a WeightedRandomSampler, or give a Subset"
        )
    return passes[0], None


def _class_names(dataset: Any) -> tuple[str, ...]:
    if isinstance(dataset, torch_data.Subset):
        return _class_names(dataset.dataset)
    if isinstance(dataset, torch_data.ConcatDataset):
        each = set(map(_class_names, dataset.datasets))
        return each.pop() if len(each) == 1 else ()
    # It may merge or renumber the classes.
    if getattr(dataset, "target_transform", None) is not None:
        return ()
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = next((getattr(features[key], "names", None) for key in checks.LABEL_KEYS if key in features), None)
    if not isinstance(names, list | tuple | np.ndarray):
        return ()
    # torchvision's ImageNet gives each class a tuple of synonyms.
    return tuple(as_text(", ".join(name) if isinstance(name, tuple) else str(name)) for name in names)
