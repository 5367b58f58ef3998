"""From a DataSpec to checked training, validation and test images."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from robustvit.data import splits
from robustvit.data.directories import listed
from robustvit.data.holdout import hold_out, topped_up
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, KnownSet, known_set
from robustvit.data.layouts import LAYOUT
from robustvit.data.old_splits import distinct_texts, record_split, recorded_copies, unseen_images
from robustvit.data.python_data import matched, python_images
from robustvit.data.sources import find_source
from robustvit.data.sources.base import Source
from robustvit.data.sources.folders import ImageFolders
from robustvit.data.spec import DataSpec
from robustvit.data.whole_photos import seen_whole
from robustvit.errors import InputError
from robustvit.text import as_text

log = logging.getLogger(__name__)

LARGEST_SMALL_SIDE = 128


@dataclass(frozen=True)
class Splits(splits.Splits):
    split: dict[str, Any] | None = None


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
    source = find_source(known, replace(spec, exact_folder_names=layout == 1))
    train, test, remark = _training_and_test(known, source, spec, validation is None)
    names = distinct_texts(source.class_names)
    if len(names) < 2:
        cure = "training needs two or more. If a CSV holds the labels, give it as --data.root"
        raise InputError(f"{source.place} holds the one class {names[0]}: {cure}")
    whole, apart = train, None
    if validation is None:
        apart = source.read("validation")
        train, validation, test = _checked(*held_out(train, apart, spec, source.place), test, find_side=known.own)
    else:
        train, test = _checked(train, test, find_side=known.own)
        validation = open_validation(validation, spec, names, train.shape(spec.size or train.side or PHOTO_SIZE))
        train, validation = held_out(train, validation, spec, source.place)

    split, warnings = None, source.warnings([each for each in (whole, apart, test) if each])
    if not source.is_split and isinstance(whole, FileImages) and isinstance(test, FileImages):
        split = record_split(whole, test, source.class_names, photos=train.side is None)
        if copies := recorded_copies(split):
            fate = "are copies of training images, and will not be scored"
            warnings.append(f"{copies:,} of the {len(test):,} test images {fate}.")
    _logged(warnings)
    which = f" ({listed(names)})" if known.own else ""
    note = as_text(
        f"{known.title} from {source.place}: {len(train):,} training, {len(validation):,} validation and "
        f"{len(test):,} test images of {len(names):,} classes{which}{remark}"
    )
    native_size = train.side or PHOTO_SIZE
    if spec.whole:
        train, validation, test = map(seen_whole, (train, validation, test))
    train = topped_up(train, spec.balance, names)
    return Splits(
        names,
        native_size,
        spec.size or native_size,
        train,
        validation,
        test,
        note,
        known.flip or known.own,
        split=split,
    )


def _training_and_test(known: KnownSet, source: Source, spec: DataSpec, own: bool) -> tuple[ImageSet, ImageSet, str]:
    """With a remark on where they come from, and the validation images too if they are the source's `own`."""
    train = source.read("train")
    if train is not None and not source.is_split:
        remark = f"; no test folder, so split with seed {spec.split_seed}"
        return *hold_out(train, len(train) // 5, spec.split_seed), remark
    test = source.read("test")
    origins = [f"{part} from {origin}" for part, origin in source.origins().items() if own or part != "validation"]
    remark = f"; {', '.join(origins)}" if origins else ""
    if train is None and test is not None and spec.stand_ins:
        train, test = hold_out(test, len(test) // 5, spec.split_seed)
        remark = "; test images stand in for the missing training images"
    if train is None or test is None:
        raise InputError(f"{source.place} holds no {'training' if train is None else 'test'} images of {known.title}")
    if known.versions:
        remark += f"; {dict(known.versions).get(len(test), 'a subset of unknown version')}"
    return train, test, remark


def open_test_set(spec: DataSpec, split: dict[str, Any] | None = None) -> TestSet:
    """The test images, with no need of the training files. `split` is a checkpoint's `Splits.split`."""
    known = known_set(spec.name)
    source = find_source(known, spec)
    if split is not None and isinstance(source, ImageFolders) and source.is_split and _made_here(split, source):
        # The run saw no test folder here, so it read the root by the first rules.
        source = find_source(known, replace(spec, exact_folder_names=True))
    images, names = source.read("test"), distinct_texts(source.class_names)
    warnings: list[str] = []
    if split is not None and isinstance(files := images or source.read("train"), FileImages):
        images, names = unseen_images(files, names, split, warnings.append), distinct_texts(split["class_names"])
    elif images is None:
        raise InputError(f"{source.place} holds training images but no test images")
    else:
        warnings = source.warnings()
    (images,) = _checked(images, find_side=known.own and not (split and split["photos"]))
    if images.side and known.own and split is None:
        # Training cropped every image if any one was a photo. Damaged training files are no matter here.
        with suppress(InputError):
            images = replace(images, side=small_side(spec))
    test = TestSet(seen_whole(images) if spec.whole else images, names, images.side or PHOTO_SIZE)
    test.warnings = _logged(warnings)
    return test


def open_validation(given: Any, spec: DataSpec, class_names: tuple[str, ...], shape: tuple[int, int, int]) -> ImageSet:
    """A caller's validation set, in any form, to go with training images of these classes and this shape."""
    is_path = isinstance(given, str | os.PathLike)
    on_disk = open_test_set(DataSpec("folder", os.fspath(given), whole=spec.whole))[:2] if is_path else None
    return matched(*(on_disk or python_images(given, spec)), class_names, shape)


def held_out(train: ImageSet, validation: ImageSet | None, spec: DataSpec, place: object) -> tuple[ImageSet, ImageSet]:
    """As many training and validation images as `spec` asks for. With no `validation`, they come out of `train`."""
    if len(train) < 2:
        raise InputError(f"{place} holds too few images to train on some and hold others out")
    if validation is None:
        train, validation = hold_out(train, min(spec.validation_images, len(train) // 10), spec.split_seed)
    else:
        _, validation = hold_out(validation, spec.validation_images, spec.split_seed)
    return train if spec.train_images is None else train.sample(
        spec.train_images, spec.split_seed, "balanced"
    ), validation


def small_side(spec: DataSpec) -> int | None:
    """The side of a user's images if all are the same small square. None for photos, as soon as one is met."""
    source = find_source(known_set(spec.name), spec)
    parts = [images for part in ("train", "test") if isinstance(images := source.read(part), FileImages)]
    return _shared_side(images.header(index)[0] for images in parts for index in range(len(images)))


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
