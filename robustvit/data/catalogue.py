"""From a DataSpec to checked training, validation and test images."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robustvit.data.folders import ImageFolders
from robustvit.data.given_images import given_images
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, KnownSet, known_set
from robustvit.data.layouts import LAYOUT, listed
from robustvit.data.sources import Source, find_source
from robustvit.data.splits import hold_out, record_split, recorded_classes, recorded_copies, unseen_images
from robustvit.specs.data import DataSpec
from robustvit.specs.errors import InputError
from robustvit.specs.names import as_text

log = logging.getLogger(__name__)

LARGEST_SMALL_SIDE = 128
IMAGENETTE_VERSIONS = {500: "version 1", 3925: "version 2"}  # By the number of test images.


@dataclass(frozen=True)
class Splits:
    """A set, ready for training.

    Args:
        size: Side of the loaders' images, or the longer side if they are not square.
        test: None for data that is given from Python.
        note: One line that tells the user what was read from where.
        split: For files with no test folder, the record that `open_test_set` needs. Checkpoints store it.
        flip: Whether a mirrored image keeps its class.
    """

    class_names: tuple[str, ...]
    native_size: int
    size: int
    train: ImageSet
    validation: ImageSet
    test: ImageSet | None
    note: str
    split: dict[str, Any] | None = None
    flip: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W) of the loaders' images."""
        return self.train.shape(self.size)


class _TestFields(NamedTuple):
    images: ImageSet
    class_names: tuple[str, ...]
    native_size: int


class TestSet(_TestFields):
    """Unpacks into its three fields. `warnings` say why figures on these images may mislead, and belong in a report."""

    warnings: tuple[str, ...] = ()


def open_dataset(spec: DataSpec, layout: int = LAYOUT, validation: Any = None) -> Splits:
    """Find or download the set, split it, and refuse bad files.

    Args:
        layout: The version of the rules for a user's folder. A resumed run needs the one that it started with.
        validation: A path, Dataset, DataLoader or pair of tensors, in place of holding training images out.
    """
    known = known_set(spec.name)
    source = find_source(known, spec, layout)
    if isinstance(source, ImageFolders) and source.train and not source.is_split:
        return _open_unsplit(known, source, spec, validation)
    train, test = source.read("train"), source.read("test")
    remark = ""
    if train is None and test is not None and spec.stand_ins:
        train, test = hold_out(test, len(test) // 5, spec.split_seed)
        remark = "; test images stand in for the missing training images"
    if train is None or test is None:
        raise InputError(f"{source.place} holds no {'training' if train is None else 'test'} images of {known.title}")
    if known.name == "imagenette":
        remark += f"; {IMAGENETTE_VERSIONS.get(len(test), 'a subset of unknown version')}"
    if known.name == "folder" and isinstance(source, ImageFolders) and source.train:
        return _open_own_split(source, spec, train, test, validation)
    return _assemble(known, source, spec, train, test, remark, validation)


def open_test_set(spec: DataSpec, split: dict[str, Any] | None = None) -> TestSet:
    """The test images, with no need of the training files. `split` is a checkpoint's `Splits.split`."""
    known = known_set(spec.name)
    source = find_source(known, spec)
    if split is not None and isinstance(source, ImageFolders) and source.is_split and _made_here(split, source):
        # The run saw no test folder here, so it read the root by the first rules.
        source = find_source(known, spec, layout=1)
    images: ImageSet | None = source.read("test")
    class_names = source.class_names
    warnings: list[str] = []
    if split is not None and isinstance(source, ImageFolders) and (files := images or source.read("train")):
        assert isinstance(files, FileImages)
        images, class_names = unseen_images(files, class_names, split, warnings.append), recorded_classes(split)
    elif known.name == "folder" and isinstance(source, ImageFolders):
        warnings = source.test_warnings()
    if images is None:
        raise InputError(f"{source.place} holds training images but no test images")
    (images,) = _checked(images, find_side=known.name == "folder" and not (split and split["photos"]))
    if images.side and known.name == "folder" and split is None:
        # Training cropped every image if any one was a photo. Damaged training files are no matter here.
        with suppress(InputError):
            images = replace(images, side=small_side(spec))
    test = TestSet(images, class_names, images.side or PHOTO_SIZE)
    test.warnings = _logged(warnings)
    return test


def open_validation(given: Any, spec: DataSpec, class_names: tuple[str, ...], shape: tuple[int, int, int]) -> ImageSet:
    """A caller's validation set, labelled as the training images are. Classes are matched by name if they share any."""
    images: ImageSet
    if isinstance(given, str | os.PathLike):
        images, names, _ = open_test_set(DataSpec("folder", os.fspath(given)))
    else:
        images, names = given_images(given, spec.workers)
        images = replace(images, size=spec.size)
    if (found := images.shape(max(shape[1:]))) != shape:
        raise InputError(f"the validation images have shape {found}, and the training images {shape}: make them alike")
    if set(names).isdisjoint(class_names):
        return images
    if strangers := [names[label] for label in np.unique(images.labels) if names[label] not in class_names]:
        raise InputError(f"the validation images have the class {strangers[0]}, and the training images do not")
    label_of = {name: label for label, name in enumerate(class_names)}
    return replace(images, labels=np.array([label_of.get(name, -1) for name in names])[images.labels])


def held_out(train: ImageSet, validation: ImageSet | None, spec: DataSpec, place: object) -> tuple[ImageSet, ImageSet]:
    """As many training and validation images as `spec` asks for. With no `validation`, they come out of `train`."""
    if len(train) < 2:
        raise InputError(f"{place} holds too few images to train on some and hold others out")
    if validation is None:
        train, validation = hold_out(train, min(spec.validation_images, len(train) // 10), spec.split_seed)
    else:
        _, validation = hold_out(validation, spec.validation_images, spec.split_seed)
    return train if spec.train_images is None else train.sample(spec.train_images, spec.split_seed), validation


def small_side(spec: DataSpec) -> int | None:
    """The side of a user's images if all are the same small square. None for photos, as soon as one is met."""
    source = find_source(known_set(spec.name), spec)
    parts = [images for part in ("train", "test") if isinstance(images := source.read(part), FileImages)]
    return _shared_side(images.measure(index) for images in parts for index in range(len(images)))


def _open_unsplit(known: KnownSet, source: ImageFolders, spec: DataSpec, given: Any) -> Splits:
    images = source.read("train")
    assert images is not None
    train, test = hold_out(images, len(images) // 5, spec.split_seed)
    remark = f"; no test folder, so split with seed {spec.split_seed}"
    dataset = _assemble(known, source, spec, train, test, remark, given)
    split = record_split(train, test, source.names_on_disk, photos=dataset.train.side is None)
    if known.name == "folder":
        _logged(source.training_warnings(images))
    if copies := recorded_copies(split):
        log.warning(
            f"{copies:,} of the {len(test):,} test images are copies of training images, and will not be scored."
        )
    return replace(dataset, split=split)


def _open_own_split(source: ImageFolders, spec: DataSpec, train: ImageSet, test: ImageSet, given: Any) -> Splits:
    source = source if given is None else replace(source, validation=None)
    folders = {"training": source.train, "validation": source.validation, "test": source.test}
    places = [f"{part} from {folder.relative_to(source.place)}" for part, folder in folders.items() if folder]
    validation = source.read("validation")
    dataset = _assemble(source.known, source, spec, train, test, f"; {', '.join(places)}", given, validation)
    _logged(source.training_warnings(train, validation, test))
    return dataset


def _assemble(
    known: KnownSet,
    source: Source,
    spec: DataSpec,
    train: ImageSet,
    test: ImageSet,
    remark: str,
    given: Any,
    validation: ImageSet | None = None,
) -> Splits:
    names = source.class_names
    if len(names) < 2:
        raise InputError(f"{source.place} holds the one class {names[0]}: training needs two or more")
    if given is None:
        train, validation = held_out(train, validation, spec, source.place)
        train, validation, test = _checked(train, validation, test, find_side=known.name == "folder")
    else:
        train, test = _checked(train, test, find_side=known.name == "folder")
        validation = open_validation(given, spec, names, train.shape(spec.size or train.side or PHOTO_SIZE))
        train, validation = held_out(train, validation, spec, source.place)
    native_size = train.side or PHOTO_SIZE
    which = f" ({listed(names)})" if known.name == "folder" else ""
    note = as_text(
        f"{known.title} from {source.place}: {len(train):,} training, {len(validation):,} validation and "
        f"{len(test):,} test images of {len(names):,} classes{which}{remark}"
    )
    size = spec.size or native_size
    return Splits(names, native_size, size, train, validation, test, note, flip=known.name != "digits")


def _checked(*parts: ImageSet, find_side: bool) -> tuple[ImageSet, ...]:
    """Check the files' headers. With `find_side`, images that are all the same small square are used whole."""
    sizes = {size for part in parts if isinstance(part, FileImages) for size in part.check()}
    side = _shared_side(iter(sizes)) if find_side and sizes else None
    return tuple(replace(part, side=side) for part in parts) if side else parts


def _shared_side(sizes: Iterator[tuple[int, int]]) -> int | None:
    width, height = first = next(sizes)
    return width if width == height <= LARGEST_SMALL_SIDE and all(size == first for size in sizes) else None


def _made_here(split: dict[str, Any], source: ImageFolders) -> bool:
    return any((source.place / name).is_file() for name in split.get("train", ()))


def _logged(warnings: Iterable[str]) -> tuple[str, ...]:
    texts = tuple(map(as_text, warnings))
    for text in texts:
        log.warning(text)
    return texts
