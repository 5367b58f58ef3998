"""The images that a model is scored on, less those that its weights have seen."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robustvit.data.headers import checked
from robustvit.data.images import Effort, FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, known_set, name_and_root
from robustvit.data.partition import MOST_DECODED, compare
from robustvit.data.python_data import PythonImages, python_images
from robustvit.data.python_sources import TensorSource
from robustvit.data.sources import find_source
from robustvit.data.sources.base import Source
from robustvit.data.sources.layouts import Role, role_of
from robustvit.data.spec import FROM_PYTHON, DataSpec
from robustvit.data.whole_photos import seen_whole
from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.imaging.seen import NOTHING_SEEN, Digests, SeenImages, Use
from robustvit.text import as_text, printable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TestSet:
    """Images to score, labelled by the set's own `class_names`.

    Args:
        kept: The position of each image in the whole set.
        left_out: How many images the model has seen, or has seen a copy or the group of.
        warnings, assumptions: Sentences that belong in a report.
        of_target: The images that are not scored as they are of an attack's target class.
    """

    __test__ = False  # For pytest, which goes by the name.

    images: ImageSet
    class_names: tuple[str, ...]
    native_size: int
    kept: np.ndarray
    left_out: int = 0
    warnings: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    of_target: ImageSet | None = None

    def subset(self, chosen: np.ndarray) -> "TestSet":
        rows = np.flatnonzero(chosen)
        return self if chosen.all() else replace(self, images=self.images.subset(rows), kept=self.kept[rows])

    def without(self, is_seen: np.ndarray) -> "TestSet":
        if is_seen.all():
            raise InputError(
                f"the model was trained or validated on all {len(is_seen) + self.left_out:,} of these images, or on "
                "their copies or their groups, so a figure would flatter it: evaluate it on others"
            )
        return replace(self.subset(~is_seen), left_out=self.left_out + int(is_seen.sum()))

    def assuming(self, assumption: str) -> "TestSet":
        return replace(self, assumptions=(*self.assumptions, assumption))


def open_test_set(spec: DataSpec, seen: SeenImages = NOTHING_SEEN, preprocess: Preprocess | None = None) -> TestSet:
    """A set's test part, or all of a set with no parts. The model's `preprocess` gives the depth of deep files.

    A model that does not say what it has `seen` is taken to have seen the other parts of a user's set.
    """
    is_new_group = spec.group not in (None, seen.group)
    spec = replace(spec, group=spec.group or seen.group, find_copies=None)
    known, source = known_set(spec.name), find_source(spec)
    test = read_part(source, "train" if known.own and seen and not source.is_split else "test", spec, preprocess)
    if is_new_group:
        test.images.require_groups(spec.group)
    warnings = list(source.warnings())
    if not seen and (name := source.named_as_training()):
        warnings.append(f"All of {name} is scored, though its name says that these are training images.")
    if known.own and source.is_split and (is_new_group or not seen):
        test = _without_copies_of_other_parts(test, source)
    if known.own and not (source.is_split or seen):
        test = _without_training_subfolders(test)
    test, uses = _without_seen(test, seen, official=not known.own, is_new_group=is_new_group)
    held_out = uses == Use.HELD_OUT
    # In the very set that a run split, its own test images alone are scored, so that its figures stay comparable.
    if not source.is_split and test.left_out and 2 * held_out.sum() > seen.test_count:
        if (missing := seen.test_count - held_out.sum()) > 0:
            warnings.append(f"{missing:,} of the run's {seen.test_count:,} test images are gone, changed or left out.")
        if others := (~held_out).sum():
            warnings.append(f"{others:,} images that the run neither saw nor held out are not scored.")
        test = test.subset(held_out)
    return replace(test, warnings=logged(warnings))


def open_python_test_set(
    data: Any, labels: Any = None, seen: SeenImages = NOTHING_SEEN, takes_names: bool = False
) -> TestSet:
    """As `open_test_set`, of a Dataset, DataLoader or pair of tensors. With `labels`, `data` holds the images alone."""
    if labels is None:
        images, names = python_images(data, DataSpec(FROM_PYTHON, group=seen.group))
    else:
        names = ()
        if takes_names and isinstance(labels, list | tuple | np.ndarray) and np.asarray(labels).dtype.kind == "U":
            found, labels = np.unique(labels, return_inverse=True)
            names = tuple(found.tolist())
        # Whatever the order of their axes: here the model is the judge of that.
        images = PythonImages.of(TensorSource(data, labels))
    return _without_seen(TestSet(images, names, max(images.shape()[1:]), np.arange(len(images))), seen)[0]


def open_gallery(data: Any, preprocess: Preprocess) -> tuple[TestSet, SeenImages]:
    """The labelled images that a probe is made from, in any form that `robustvit.fit` takes, and their record."""
    if isinstance(data, str | os.PathLike):
        spec = DataSpec(*name_and_root(data))
        gallery = read_part(find_source(spec), "train", spec, preprocess)
    else:
        images, names = python_images(data, DataSpec(FROM_PYTHON))
        gallery = TestSet(images, names, max(images.shape()[1:]), np.arange(len(images)))
    if gallery.images.multi_label:
        raise InputError("a probe needs one class for each image, and these have many labels")
    if len(np.unique(gallery.images.labels)) < 2:
        raise InputError("a probe needs images of two or more classes, and these are all of one")
    return gallery, SeenImages(Digests.with_copies(compare([gallery.images], thorough=False)))


def read_part(source: Source, part: str, spec: DataSpec, preprocess: Preprocess | None) -> TestSet:
    """Checked, and with no image left out."""
    own, images = known_set(spec.name).own, source.read(part)
    if images is None:
        has, lacks = ("test", "training") if part == "train" else ("training", "test")
        raise InputError(f"{source.place} holds {has} images but no {lacks} images")
    (images,), assumptions = checked([images], find_side=own, bit_depth=spec.bit_depth, model=preprocess)
    if own and images.side and source.is_split and not (preprocess and preprocess.native_size):
        # Training crops every image if any one is a photo. Damaged training files are no matter here.
        with suppress(InputError):
            if isinstance(train := source.read("train"), FileImages):
                sizes = (train.header(row)[0] for row in range(len(train)))
                if any(size != (images.side, images.side) for size in sizes):
                    images = replace(images, side=None)
    side = images.side or PHOTO_SIZE
    if spec.whole:
        images = seen_whole(images)
    return TestSet(images, source.class_names, side, np.arange(len(images)), assumptions=tuple(assumptions))


def logged(warnings: Iterable[str]) -> tuple[str, ...]:
    """They hold users' names for files and classes, which are made safe to print."""
    texts = tuple(printable(as_text(warning)) for warning in warnings)
    for text in texts:
        log.warning(text)
    return texts


def _without_seen(
    test: TestSet, seen: SeenImages, *, official: bool = False, is_new_group: bool = False
) -> tuple[TestSet, np.ndarray]:
    """And the `Use` of each image that stays."""
    uses = np.zeros(len(test.images), np.uint8)
    # A file that is known by its bytes is not decoded.
    for effort in Effort:
        if seen and len(rows := np.flatnonzero(uses == Use.UNSEEN)):
            uses[rows] = seen.uses(test.images.subset(rows).digest(effort), official=official)
    is_seen = uses >= Use.VALIDATED
    # Near copies and groups that the record does not know can still be traced from the seen images that are here.
    if is_seen.any() and not is_seen.all() and (is_new_group or not (official or seen.trained.sketches)):
        clusters = compare([test.images], thorough=False)["cluster"]
        is_seen = np.isin(clusters, clusters[is_seen])
    if seen.group is not None and test.images.groups is None and (uses == Use.UNSEEN).any():
        test = test.assuming(f"The images do not give their {seen.group}, so each is taken to be of a new one.")
    if seen and is_new_group:
        test = test.assuming(
            "The run did not record these groups, so only those of its images in this set count as seen."
        )
    return test.without(is_seen), uses[~is_seen]


def _without_training_subfolders(test: TestSet) -> TestSet:
    """Where every class has a split of its own, as in cat/train and cat/test."""
    ids, labels = test.images.ids, test.images.labels
    is_training = np.array([Role("train", plain=True) in map(role_of, file.split("/")[1:-1]) for file in ids])
    return test.without(is_training) if set(labels[is_training]) == set(labels[~is_training]) else test


def _without_copies_of_other_parts(test: TestSet, source: Source) -> TestSet:
    """As for a model that was trained on the source's training and validation images."""
    if (count := source.count("train")) > MOST_DECODED:
        return test.assuming(f"The test images are taken to share no copy or group with the {count:,} training images.")
    files = test.images
    assert isinstance(files, FileImages)
    others = [
        replace(part, bit_depth=files.bit_depth, black_level=files.black_level)
        for name in ("train", "validation")
        if isinstance(part := source.read(name), FileImages)
    ]
    if not others:
        return test
    theirs, ours = np.split(compare([*others, files], thorough=True)["cluster"], [-len(files)])
    return test.without(np.isin(ours, theirs))
