"""Reading the rows of a caller's tensors or Dataset, with random transforms that follow our seeds."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset, get_worker_info
from torchvision import datasets

from robustvit.data import checks
from robustvit.data.threads import progress
from robustvit.errors import InputError
from robustvit.forks import guard_forks
from robustvit.seeding import seeded

FIRST_BATCH = 32
_FOLDER_READER = datasets.DatasetFolder.__getitem__
# Classes whose items' labels are their `targets`, unless a subclass or a target_transform steps in.
_HONEST_TARGETS = (datasets.CIFAR10.__getitem__, datasets.MNIST.__getitem__)


class TensorSource:
    """Images and labels that are in memory, and so are checked whole. The images are not copied."""

    def __init__(self, images: Any, labels: Any) -> None:
        self.images = checks.as_tensor("images", images)
        checks.require_pixels(self.images)
        self.labels = checks.checked_labels(labels, len(self.images))
        self.shape = tuple(self.images.shape[1:])

    def read(self, rows: np.ndarray, draws: np.ndarray) -> Tensor:
        return self.images[torch.from_numpy(rows)].float().clamp_(0, 1).contiguous()

    def forms(self, row: int) -> list[np.ndarray]:
        return [checks.levels(self.images[row])]

    def path(self, row: int) -> Path | None:
        return None

    def groups(self, rows: np.ndarray, key: str) -> list[str] | None:
        return None


class DatasetSource:
    """The `rows` of anything with `__getitem__`. No other row is ever asked for, and no image is kept.

    Args:
        collate: A DataLoader's own. It gets one image at a time, so that no image depends on its batch.
        labelled: If not, the items need no label, and all get 0.
    """

    def __init__(
        self, dataset: Any, rows: np.ndarray, collate: Callable | None, workers: "Workers", labelled: bool = True
    ) -> None:
        self.dataset, self.collate, self.labelled = dataset, collate, labelled
        first = rows[:FIRST_BATCH]
        shapes = [tuple(checks.image_tensor(image).shape) for image, _ in self._items(first, first)]
        # Sets of photos have a few grey ones.
        self.shape = (max(shape[0] for shape in shapes), *shapes[0][1:])
        _, first_labels = self._batch(first, first)

        self.labels = np.zeros((len(dataset), *first_labels.shape[1:]), np.int64)
        if not labelled:
            return
        listed = None if collate else _listed_labels(dataset)
        if listed is not None and np.array_equal(listed[first], first_labels):
            self.labels[rows] = checks.checked_labels(listed[rows], len(rows))
            return
        labels = chain.from_iterable(workers.map(self._read_labels, [(batch,) for batch in in_batches(rows)]))
        self.labels[rows] = list(progress(labels, "Reading labels", len(rows)))

    def read(self, rows: np.ndarray, draws: np.ndarray) -> Tensor:
        images, labels = self._batch(rows, draws)
        for row, label in zip(rows, labels, strict=True):
            if not np.array_equal(label, self.labels[row]):
                raise InputError(
                    f"item {row} of the data had the label {self.labels[row]}, and now has {label}: "
                    "an image must keep its label, so draw random labels once, outside __getitem__"
                )
        return images

    def forms(self, row: int) -> list[np.ndarray]:
        """(H, W, C) levels of an image as it is stored, if that can be seen, and as it is transformed."""
        with _transform_inputs(_leaf(self.dataset, row)[0]) as inputs:
            shown = self.read(np.array([row]), np.array([row]))[0]
        return [form for form in (*inputs[:1], checks.levels(shown)) if form is not None]

    def path(self, row: int) -> Path | None:
        """The file of an item of torchvision's ImageFolder."""
        dataset, row = _leaf(self.dataset, row)
        return Path(dataset.samples[row][0]) if type(dataset).__getitem__ is _FOLDER_READER else None

    def groups(self, rows: np.ndarray, key: str) -> list[str] | None:
        """What each item holds under `key`. None unless they are dicts that have it."""
        with seeded(0):
            first = self.dataset[int(rows[0])]
            if not isinstance(first, Mapping) or key not in first:
                return None
            cells = (self.dataset[row][key] for row in progress(rows.tolist(), "Reading groups"))
            return ["" if cell is None else str(np.asarray(cell)) for cell in cells]

    def _read_labels(self, rows: np.ndarray) -> np.ndarray:
        return self._batch(rows, rows)[1]

    def _items(self, rows: np.ndarray, draws: np.ndarray) -> list[tuple[Any, Any]]:
        items = []
        # A worker has no caller whose generators must be put back, and must not touch a GPU's.
        with nullcontext() if get_worker_info() else seeded(0):
            for row, draw in zip(rows.tolist(), draws.tolist(), strict=True):
                seed_generators(draw)
                item = self.dataset[row] if self.collate is None else self.collate([self.dataset[row]])
                image, label = (
                    checks.image_and_label(item) if self.labelled else (checks.image_alone(item), np.zeros(1))
                )
                items.append((image, label) if self.collate is None else (image[0], label[0]))
        return items

    def _batch(self, rows: np.ndarray, draws: np.ndarray) -> tuple[Tensor, np.ndarray]:
        images, labels = [], []
        for row, (image, label) in zip(rows, self._items(rows, draws), strict=True):
            tensor = checks.image_tensor(image)
            if isinstance(image, Image.Image) and self.shape[0] == 3:
                tensor = tensor.expand(3, -1, -1)
            if tensor.shape != self.shape:
                raise InputError(
                    f"item {row} of the data has an image of shape {tuple(tensor.shape)}, and others {self.shape}: "
                    "give them one size and colour mode, with transforms such as Resize, CenterCrop and RGB"
                )
            images.append(tensor)
            labels.append(checks.label_numbers(label))
        batch = torch.stack(images)
        checks.require_pixels(batch)
        return batch.float().clamp_(0, 1).contiguous(), checks.checked_labels(labels, len(rows))


def _listed_labels(dataset: Any) -> np.ndarray | None:
    """Every item's label, where a library's own class says them without an image being decoded."""
    reader = type(dataset).__getitem__
    if reader is Subset.__getitem__:
        labels = _listed_labels(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    if reader is ConcatDataset.__getitem__:
        parts = [labels for part in dataset.datasets if (labels := _listed_labels(part)) is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
    if getattr(dataset, "target_transform", None) is not None:
        return None
    if reader is _FOLDER_READER:
        # People filter `samples`, and leave `targets` as it was.
        return np.array([label for _, label in dataset.samples])
    if reader in _HONEST_TARGETS:
        return np.asarray(dataset.targets)
    # Hugging Face's, unless it has a transform.
    if getattr(reader, "__module__", None) == "datasets.arrow_dataset" and dataset.format["type"] != "custom":
        column = next(key for key in checks.LABEL_KEYS if key in dataset.column_names)
        return np.asarray(dataset.with_format("numpy")[column][:])
    return None


def _leaf(dataset: Any, row: int) -> tuple[Any, int]:
    """The data set that holds an item, beneath any Subset or ConcatDataset, and the item's index there."""
    reader = type(dataset).__getitem__
    if reader is Subset.__getitem__:
        return _leaf(dataset.dataset, int(dataset.indices[row]))
    if reader is ConcatDataset.__getitem__:
        part = bisect_right(dataset.cumulative_sizes, row)
        return _leaf(dataset.datasets[part], row - [0, *dataset.cumulative_sizes][part])
    return dataset, row


@contextmanager
def _transform_inputs(dataset: Any) -> Iterator[list[np.ndarray | None]]:
    """Collect the images that go into `dataset.transform`, which are the same whatever that draws at random."""
    inputs: list[np.ndarray | None] = []
    transform = getattr(dataset, "__dict__", {}).get("transform")
    if not callable(transform):
        yield inputs
        return

    def watched(*arguments: Any, **keywords: Any) -> Any:
        # Albumentations takes the image by keyword.
        inputs.append(checks.levels_if_image(arguments[0] if arguments else keywords.get("image")))
        return transform(*arguments, **keywords)

    vars(dataset)["transform"] = watched
    try:
        yield inputs
    finally:
        vars(dataset)["transform"] = transform


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(FIRST_BATCH, len(rows), FIRST_BATCH))


def seed_generators(draw: int) -> None:
    torch.default_generator.manual_seed(draw)
    random.seed(draw)
    # Given the bare number, NumPy's stream would be torch's.
    np.random.seed([draw % 2**32, draw >> 32, 1])


@dataclass(frozen=True)
class Workers:
    """The processes that a DataLoader asks for. With none, the work is done in this one."""

    count: int = 0
    start: Callable[[int], None] | None = None
    context: Any = None

    def map(self, function: Callable, calls: Sequence[tuple]) -> Iterator[Any]:
        """`function(*call)` for each call, in order."""
        if self.count:
            guard_forks()
        # With no batches, each call goes alone to `collate_fn`, which a DataLoader runs in its workers.
        answers: DataLoader = DataLoader(
            calls,  # type: ignore[arg-type]
            batch_size=None,
            num_workers=self.count,
            worker_init_fn=self.start,
            multiprocessing_context=self.context,
            # Or it would take its seed from the caller's generator.
            generator=torch.Generator(),
            collate_fn=partial(_call, function),
        )
        for answer in answers:
            if isinstance(answer, InputError):
                raise answer
            yield answer


def _call(function: Callable, arguments: tuple) -> Any:
    try:
        return function(*arguments)
    except InputError as error:
        # Raised in a worker, its one line would arrive inside a traceback.
        return error
