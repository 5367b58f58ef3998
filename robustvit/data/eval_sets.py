"""The images that a model is scored on, less those that its weights have seen."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robustvit.data.headers import checked, small_side
from robustvit.data.images import Effort, FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, known_set
from robustvit.data.partition import MOST_DECODED, compare
from robustvit.data.python_data import PythonImages, python_images
from robustvit.data.python_sources import TensorSource
from robustvit.data.sources import find_source
from robustvit.data.sources.base import Source
from robustvit.data.spec import GIVEN, DataSpec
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
    """

    __test__ = False  # For pytest, which goes by the name.

    images: ImageSet
    class_names: tuple[str, ...]
    native_size: int
    kept: np.ndarray
    left_out: int = 0
    warnings: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    def subset(self, chosen: np.ndarray) -> "TestSet":
        rows = np.flatnonzero(chosen)
        return self if chosen.all() else replace(self, images=self.images.subset(rows), kept=self.kept[rows])


def open_test_set(spec: DataSpec, seen: SeenImages = NOTHING_SEEN, preprocess: Preprocess | None = None) -> TestSet:
    """A set's test part, or all of a set with no parts. The model's `preprocess` gives the depth of deep files.

    A model that does not say what it has `seen` is taken to have seen the other parts of a user's set.
    """
    known, spec = known_set(spec.name), replace(spec, group=spec.group or seen.group, find_copies=None)
    source = find_source(known, spec)
    test = _read(source, spec, preprocess, "train" if known.own and seen and not source.is_split else "test")
    test = replace(test, warnings=tuple(source.warnings(is_recorded=bool(seen))))
    if known.own and source.is_split and not seen:
        test, seen = _beside_other_parts(source, test)
    test, uses = _without_seen(test, seen, official=not known.own)
    held_out = uses == Use.HELD_OUT
    # In the very set that a run split, its own test images alone are scored, so that its figures stay comparable.
    if not source.is_split and test.left_out and 2 * held_out.sum() > seen.test_count:
        notes = []
        if (gone := seen.test_count - held_out.sum()) > 0:
            notes.append(f"{gone:,} of the run's {seen.test_count:,} test images are gone or have changed.")
        if others := (~held_out).sum():
            notes.append(f"{others:,} images that the run neither saw nor held out are not scored.")
        test = replace(test.subset(held_out), warnings=(*test.warnings, *notes))
    test = replace(test, warnings=tuple(printable(as_text(warning)) for warning in test.warnings))
    for warning in test.warnings:
        log.warning(warning)
    return test


def open_python_test_set(data: Any, labels: Any = None, seen: SeenImages = NOTHING_SEEN) -> TestSet:
    """As `open_test_set`, of a Dataset, DataLoader or pair of tensors. With `labels`, `data` holds the images alone."""
    if labels is None:
        images, names = python_images(data, DataSpec(GIVEN, group=seen.group))
    else:
        # Whatever the order of their axes: here the model is the judge of that.
        source = TensorSource(data, labels)
        images, names = PythonImages.of(source, np.arange(len(source.labels))), ()
    return _without_seen(TestSet(images, names, max(images.shape()[1:]), np.arange(len(images))), seen)[0]


def read_test_part(spec: DataSpec, preprocess: Preprocess | None) -> TestSet:
    """With no image left out."""
    return _read(find_source(known_set(spec.name), spec), spec, preprocess, "test")


def _without_seen(test: TestSet, seen: SeenImages, *, official: bool = False) -> tuple[TestSet, np.ndarray]:
    """And the `Use` of each image that stays."""
    uses = np.zeros(len(test.images), np.uint8)
    # A file that is known by its bytes is not decoded.
    for effort in Effort:
        if seen and len(rows := np.flatnonzero(uses == Use.UNSEEN)):
            uses[rows] = seen.uses(test.images.subset(rows).digest(effort), official=official)
    unseen = uses < Use.VALIDATED
    if not unseen.any():
        raise InputError(
            f"the model was trained or validated on all {len(uses):,} of these images, or on their copies or their "
            "groups, so a figure would flatter it: evaluate it on others"
        )
    if seen.group is not None and test.images.groups is None and (uses == Use.UNSEEN).any():
        assumption = f"The images do not give their {seen.group}, so none is taken to be one that the model has met."
        test = replace(test, assumptions=(*test.assumptions, assumption))
    return replace(test.subset(unseen), left_out=int((~unseen).sum())), uses[unseen]


def _read(source: Source, spec: DataSpec, preprocess: Preprocess | None, part: str) -> TestSet:
    own, images = known_set(spec.name).own, source.read(part)
    if images is None:
        raise InputError(f"{source.place} holds training images but no test images")
    (images,), assumptions = checked([images], find_side=own, bit_depth=spec.bit_depth, model=preprocess)
    if own and images.side and source.is_split and not (preprocess and preprocess.native_size):
        # Training crops every image if any one is a photo. Damaged training files are no matter here.
        with suppress(InputError):
            if isinstance(train := source.read("train"), FileImages):
                side = small_side(train.header(row)[0] for row in range(len(train)))
                images = images if side == images.side else replace(images, side=None)
    images, side = seen_whole(images) if spec.whole else images, images.side or PHOTO_SIZE
    return TestSet(images, source.class_names, side, np.arange(len(images)), assumptions=tuple(assumptions))


def _beside_other_parts(source: Source, test: TestSet) -> tuple[TestSet, SeenImages]:
    """What a model that was trained on the source's other parts has seen."""
    if (count := source.count("train")) > MOST_DECODED:
        assumption = f"The test images are taken to hold no copies of the {count:,} training images."
        return replace(test, assumptions=(*test.assumptions, assumption)), NOTHING_SEEN
    files = test.images
    assert isinstance(files, FileImages)
    parts = [part for name in ("train", "validation") if isinstance(part := source.read(name), FileImages)]
    if not parts:
        return test, NOTHING_SEEN
    parts = [replace(part, bit_depth=files.bit_depth, black_level=files.black_level) for part in parts]
    digests = compare([*parts, files], thorough=True)
    is_seen = np.isin(digests["cluster"], digests["cluster"][: -len(files)])
    return test, SeenImages(Digests.alone(digests[is_seen]), held_out=Digests.alone(digests[~is_seen]))
