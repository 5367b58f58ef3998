"""Reading the rows of a caller's tensors or Dataset, with random transforms that follow our seeds."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import datasets
from tqdm import tqdm

from robustvit.data import checks
from robustvit.errors import InputError
from robustvit.forks import guard_forks

FIRST_BATCH = 32
# Classes whose items' labels are their `targets`, unless a subclass or a target_transform steps in.
_HONEST_TARGETS = (datasets.CIFAR10.__getitem__, datasets.MNIST.__getitem__)


class TensorSource:
    """Images and labels that are in memory, and so are checked whole. The images are not copied."""

    def __init__(self, images: Any, labels: Any) -> None:
        self.images = checks.as_tensor("images", images)
        checks.require_pixels(self.images)
        self.labels = checks.checked_labels(labels, len(self.images)).cpu().numpy()
        self.shape = tuple(self.images.shape[1:])

    def read(self, rows: np.ndarray, draws: np.ndarray) -> Tensor:
        return self.images[torch.from_numpy(rows)].float().clamp_(0, 1).contiguous()


class DatasetSource:
    """The `rows` of anything with `__getitem__`. No other row is ever asked for, and no image is kept.

    Args:
        collate: A DataLoader's own. It gets one image at a time, so that no image depends on its batch.
    """

    def __init__(self, dataset: Any, rows: np.ndarray, collate: Callable | None, workers: "Workers") -> None:
        self.dataset, self.collate = dataset, collate
        first = rows[:FIRST_BATCH]
        shapes = [tuple(checks.image_tensor(image).shape) for image, _ in self._items(first, first)]
        # Sets of photos have a few grey ones.
        self.shape = (max(shape[0] for shape in shapes), *shapes[0][1:])
        _, first_labels = self._batch(first, first)

        self.labels = np.zeros(len(dataset), np.int64)
        listed = None if collate else _listed_labels(dataset)
        if listed is not None and np.array_equal(listed[first], first_labels):
            self.labels[rows] = checks.checked_labels(listed[rows], len(rows)).numpy()
            return
        chunks = [(chunk,) for chunk in np.split(rows, range(FIRST_BATCH, len(rows), FIRST_BATCH))]
        with tqdm(total=len(rows), desc="Reading labels", unit=" images", delay=2, mininterval=1, leave=False) as bar:
            for (chunk,), labels in zip(chunks, workers.map(self._read_labels, chunks), strict=True):
                self.labels[chunk] = labels
                bar.update(len(chunk))

    def read(self, rows: np.ndarray, draws: np.ndarray) -> Tensor:
        images, labels = self._batch(rows, draws)
        for row, label in zip(rows, labels, strict=True):
            if label != self.labels[row]:
                raise InputError(
                    f"item {row} of the data had the label {self.labels[row]}, and now has {label}: "
                    "an image must keep its label, so draw random labels once, outside __getitem__"
                )
        return images

    def _read_labels(self, rows: np.ndarray) -> list[int]:
        return self._batch(rows, rows)[1]

    def _items(self, rows: np.ndarray, draws: np.ndarray) -> list[tuple[Any, Any]]:
        items = []
        with generators_kept():
            for row, draw in zip(rows.tolist(), draws.tolist(), strict=True):
                seed_generators(draw)
                if self.collate is None:
                    items.append(checks.image_and_label(self.dataset[row]))
                else:
                    images, labels = checks.image_and_label(self.collate([self.dataset[row]]))
                    items.append((images[0], labels[0]))
        return items

    def _batch(self, rows: np.ndarray, draws: np.ndarray) -> tuple[Tensor, list[int]]:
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
            labels.append(checks.label_number(label))
        return checks.checked_images(torch.stack(images)), checks.checked_labels(labels, len(rows)).tolist()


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
    if reader is datasets.DatasetFolder.__getitem__:
        # People filter `samples`, and leave `targets` as it was.
        return np.array([label for _, label in dataset.samples])
    if reader in _HONEST_TARGETS:
        return np.asarray(dataset.targets)
    # Hugging Face's, unless it has a transform.
    if getattr(reader, "__module__", None) == "datasets.arrow_dataset" and dataset.format["type"] != "custom":
        column = next(key for key in checks.LABEL_KEYS if key in dataset.column_names)
        return np.asarray(dataset.with_format("numpy")[column][:])
    return None


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put back the generators that transforms and samplers draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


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
        answers = DataLoader(
            _Calls(function, calls),
            batch_size=None,
            num_workers=self.count,
            worker_init_fn=self.start,
            multiprocessing_context=self.context,
            # Or it would take its seed from the caller's generator.
            generator=torch.Generator(),
        )
        for answer in answers:
            if isinstance(answer, InputError):
                raise answer
            yield answer


@dataclass(frozen=True)
class _Calls(torch.utils.data.Dataset):
    function: Callable
    calls: Sequence[tuple]

    def __len__(self) -> int:
        return len(self.calls)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.function(*self.calls[index])
        except InputError as error:
            # Raised in a worker, its one line would arrive inside a traceback.
            return error
