"""From a DataSpec, or from data that is given from Python, to checked training, validation and test images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robustvit.data.archives import cache_folder
from robustvit.data.directories import listed
from robustvit.data.eval_sets import logged, read_part
from robustvit.data.extra import ExtraImages, open_extra
from robustvit.data.headers import LARGEST_SMALL_SIDE, checked
from robustvit.data.holdout import hold_out, oversampled
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, KnownSet, known_set
from robustvit.data.partition import Parts, compare, deal, record
from robustvit.data.python_data import python_images
from robustvit.data.sources import find_training_source
from robustvit.data.sources.base import Source
from robustvit.data.spec import DataSpec
from robustvit.data.whole_photos import WholePhotos, seen_whole
from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.imaging.seen import NOTHING_SEEN, SeenImages, Use
from robustvit.text import as_text, printable


@dataclass(frozen=True)
class Splits:
    """A set, ready for training.

    Args:
        size: Side of the loaders' images, or the longer side if they are not square.
        test: None for data that is given from Python, or has no labels.
        note: One line that tells the user what was read from where.
        flip: Whether a mirrored image keeps its class.
        recorded: `seen`, if dealing the parts has worked it out.
    """

    class_names: tuple[str, ...]
    native_size: int
    size: int
    train: ImageSet
    validation: ImageSet
    test: ImageSet | None
    note: str
    flip: bool = False
    extra: ExtraImages | None = None
    recorded: SeenImages | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W) of the loaders' images."""
        return self.train.shape(self.size)

    @property
    def highest_label(self) -> int:
        if self.train.label_sets is not None:
            return self.train.label_sets.shape[1] - 1
        return int(max(self.train.labels.max(), self.validation.labels.max()))

    @property
    def preprocess(self) -> Preprocess:
        """What makes an image file like these images. Large squares from Python are taken for cropped photos."""
        channels, height, width = self.shape
        train = self.train
        preprocess = replace(_depth_of(train), size=(height, width), channels=channels)
        if isinstance(train, WholePhotos):
            return replace(preprocess, crop_mode="squash", crop_fraction=1.0)
        if train.side is not None and train.side <= LARGEST_SMALL_SIDE:
            return replace(preprocess, crop_fraction=1.0, native_size=train.side)
        return preprocess if height == width else replace(preprocess, crop_fraction=1.0)

    @cached_property
    def seen(self) -> SeenImages:
        """The images of this run, and of those before it."""
        if self.recorded is not None:
            return self.recorded
        parts = Parts(self.train, self.validation, self.test)
        digests = compare(parts.present(), thorough=False)
        digests["cluster"] = np.arange(len(digests))
        return record(parts.with_digests(digests), digests)

    @property
    def new_images(self) -> int:
        """How many training and validation files the earlier run had not seen, which is none if this resumes it."""
        files = [part for part in (self.train, self.validation) if isinstance(part, FileImages)]
        return sum(int((part.digests["use"] < Use.VALIDATED).sum()) for part in files if part.digests is not None)


def open_dataset(
    spec: DataSpec,
    *,
    validation: Any = None,
    earlier: SeenImages = NOTHING_SEEN,
    class_names: Sequence[str] = (),
    labelled: bool = True,
) -> Splits:
    """Find or download the set, refuse bad files, and deal it into parts.

    Args:
        validation: A path, Dataset, DataLoader or pair of tensors, in place of holding training images out.
        earlier: What the weights that the run starts from have seen. What they trained on is never held out.
        class_names: Those of these weights. If a user's set has the same classes, it takes their order.
        labelled: Whether the images must have labels.
    """
    known, source = known_set(spec.name), find_training_source(spec, labelled)
    parts, remark = _read_parts(known, source, spec, with_validation=validation is None)
    names = source.class_names
    if labelled and len(names) < 2:
        cure = "training needs two or more. If a CSV holds the labels, give it as --data.root"
        raise InputError(f"{source.place} holds the one class {names[0]}: {cure}")
    parts.train.require_groups(spec.group)
    present, assumptions = checked(parts.present(), find_side=known.own, bit_depth=spec.bit_depth)
    logged([*source.warnings(present), *assumptions])
    if known.own and names and sorted(class_names) == sorted(names):
        present, names = [_relabelled(part, names, class_names) for part in present], tuple(class_names)
    parts = parts.replaced([seen_whole(part) if spec.whole else part for part in present])

    native_size = parts.train.side or PHOTO_SIZE
    size = spec.size or native_size
    if validation is not None:
        parts = parts._replace(validation=_open_validation(validation, spec, names, parts.train, size, labelled))
    extra = None if spec.extra is None else open_extra(Path(spec.extra).expanduser(), native_size, len(names))
    official = not known.own and parts.test is not None and not spec.find_copies and spec.group is None
    train, chosen, test, seen = deal(parts, spec, earlier, official=official, extra=extra, with_test=bool(names))
    counts = f"{len(train):,} training and {len(chosen):,} validation images with no labels"
    if test is not None:
        which = f" ({listed(names)})" if known.own else ""
        counts = (
            f"{len(train):,} training, {len(chosen):,} validation and {len(test):,} test images of "
            f"{len(names):,} classes{which}{remark}"
        )
    note = as_text(f"{known.title} from {source.place}: {counts}")
    flip = known.flip if spec.flip is None else spec.flip
    train = oversampled(train, spec.balance, names)
    return Splits(names, native_size, size, train, chosen, test, printable(note), flip, extra, seen)


def open_python_dataset(
    data: Any, spec: DataSpec, *, validation: Any = None, earlier: SeenImages = NOTHING_SEEN, labelled: bool = True
) -> Splits:
    """As `open_dataset`, of a Dataset, DataLoader or pair of tensors. It has no test part, and may name no classes."""
    if spec.backend == "dali":
        raise InputError("data.backend dali cannot read data that is given from Python: leave it out")
    images, names = python_images(data, spec, labelled)
    images.require_groups(spec.group)
    shape = images.shape()
    given = None if validation is None else _open_validation(validation, spec, names, images, max(shape[1:]), labelled)
    extra = None
    if spec.extra is not None:
        if images.multi_label or images.source.shape != (3, images.side, images.side):
            raise InputError("data.extra holds RGB squares with one class each, and the data's images are unlike them")
        classes = len(names) or int(images.labels.max()) + 1
        extra = open_extra(Path(spec.extra).expanduser(), images.source.shape[1], classes)
    train, chosen, _, seen = deal(Parts(images, given), spec, earlier, extra=extra, with_test=False)
    note = f"Images given from Python: {len(train):,} training and {len(chosen):,} validation images of shape {shape}"
    if names:
        note += f" and {len(names):,} classes"
    train, native_size = (
        oversampled(train, spec.balance, () if images.multi_label else names),
        max(images.source.shape[1:]),
    )
    return Splits(names, native_size, max(shape[1:]), train, chosen, None, note, bool(spec.flip), extra, seen)


def find_seen(spec: DataSpec) -> SeenImages:
    """For a run that recorded no images: those that its settings give, if they are still on this machine."""
    known = known_set(spec.name)
    if spec.root is None and known.url and not spec.stand_ins and not (cache_folder() / known.name).exists():
        return NOTHING_SEEN
    try:
        return open_dataset(spec).seen
    except InputError:
        return NOTHING_SEEN


def _read_parts(known: KnownSet, source: Source, spec: DataSpec, *, with_validation: bool) -> tuple[Parts, str]:
    """Those that the source has, and a remark on where they come from."""
    train = source.read("train")
    validation = source.read("validation") if with_validation else None
    origins = [f"{part} from {at}" for part, at in source.origins().items() if with_validation or part != "validation"]
    remark = f"; {', '.join(origins)}" if origins else ""
    if train is not None and not source.is_split:
        return Parts(train, validation), f"{remark}; no test part, so split with seed {spec.split_seed}"
    test = source.read("test")
    if train is None and test is not None and spec.stand_ins:
        train, test = hold_out(test, len(test) // 5, spec.split_seed)
        remark = "; test images stand in for the missing training images"
    if train is None or test is None:
        raise InputError(f"{source.place} holds no {'training' if train is None else 'test'} images of {known.title}")
    if known.versions:
        remark += f"; {dict(known.versions).get(len(test), 'a subset of unknown version')}"
    return Parts(train, validation, test), remark


def _open_validation(
    given: Any, spec: DataSpec, class_names: tuple[str, ...], train: ImageSet, size: int, labelled: bool
) -> ImageSet:
    """A caller's validation images, labelled as the training images are: by class name, if they share any."""
    images: ImageSet
    if isinstance(given, str | os.PathLike):
        spec = replace(spec, name="folder", root=os.fspath(given))
        on_disk = read_part(find_training_source(spec, labelled), "test", spec, _depth_of(train))
        images, names = on_disk.images, on_disk.class_names
    else:
        images, names = python_images(given, spec, labelled)
    if (found := images.shape(size)) != (shape := train.shape(size)):
        raise InputError(f"the validation images have shape {found}, and the training images {shape}: make them alike")
    if labelled and images.truth([0]).shape != train.truth([0]).shape:
        raise InputError("the validation images have another number of labels each than the training images")
    if images.multi_label and names and class_names and names != class_names:
        raise InputError("the validation images' labels are not the training images', in the same order")
    if not labelled or images.multi_label or set(names).isdisjoint(class_names):
        return images
    if unknown := [names[label] for label in np.unique(images.labels) if names[label] not in class_names]:
        raise InputError(f"the validation images have the class {unknown[0]}, and the training images do not")
    return _relabelled(images, names, class_names)


def _depth_of(images: ImageSet) -> Preprocess:
    if isinstance(images, FileImages):
        return Preprocess(bit_depth=images.bit_depth, black_level=images.black_level)
    return Preprocess()


def _relabelled(images: ImageSet, names: Sequence[str], wanted: Sequence[str]) -> ImageSet:
    label_of = {name: label for label, name in enumerate(wanted)}
    return replace(images, labels=np.array([label_of.get(name, -1) for name in names])[images.labels])
