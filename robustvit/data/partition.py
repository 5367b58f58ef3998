"""Dealing images into parts, with copies and groups kept together and an earlier run's parts inherited."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from robustvit.data.copies import NARROWEST_RADIUS, Picture, find_copies
from robustvit.data.extra import ExtraImages
from robustvit.data.holdout import hold_out
from robustvit.data.images import Effort, ImageSet
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.imaging.seen import Digests, SeenImages, Use

log = logging.getLogger(__name__)

# Above this many files, a set that need not be searched for near copies is known by each file's size and last bytes.
MOST_DECODED = 200_000


class Parts(NamedTuple):
    train: ImageSet
    validation: ImageSet | None = None
    test: ImageSet | None = None

    def present(self) -> list[ImageSet]:
        return [part for part in self if part is not None]

    def replaced(self, present: Sequence[ImageSet]) -> Self:
        """With these in place of the parts that are present."""
        names = [name for name, part in self._asdict().items() if part is not None]
        return self._replace(**dict(zip(names, present, strict=True)))

    def with_digests(self, digests: np.ndarray) -> Self:
        """From those of all parts, in order."""
        present = self.present()
        by_part = np.split(digests, list(accumulate(map(len, present[:-1]))))
        return self.replaced([replace(part, digests=each) for part, each in zip(present, by_part, strict=True)])


def compare(parts: Sequence[ImageSet], *, thorough: bool) -> np.ndarray:
    """The digests of all these images, in order, with their clusters. Unless `thorough`, a huge set is not decoded."""
    starts = [0, *accumulate(map(len, parts))]
    if starts[-1] > MOST_DECODED and not thorough:
        tails = [part.digest(Effort.TAIL) for part in parts]
        # Images that are in memory have no file, and so are known by their pixels.
        digests = np.concatenate(
            [each if each["tail"].any() else part.digest() for part, each in zip(parts, tails, strict=True)]
        )
        digests["cluster"] = np.unique(digests["tail"] | digests["pixels"][:, 0], return_inverse=True)[1]
        digests["radius"] = NARROWEST_RADIUS
        return digests

    def picture(row: int) -> Picture:
        part = bisect_right(starts, row) - 1
        return parts[part].picture(row - starts[part])

    digests = np.concatenate([part.digest() for part in parts])
    digests["cluster"], digests["radius"] = find_copies(digests, picture)
    return digests


def deal(
    parts: Parts,
    spec: DataSpec,
    earlier: SeenImages,
    *,
    official: bool = False,
    extra: ExtraImages | None = None,
    with_test: bool = True,
) -> tuple[ImageSet, ImageSet, ImageSet | None, SeenImages | None]:
    """The training, validation and test images of a run, and all that its weights will have seen.

    No validation image was trained on, no test image was trained or validated on, and neither were their copies or
    their groups. Parts that are missing come out of `train`, and such images are left out of those that are given.
    A set with no copies is dealt by position alone. So is an `official` one, whose test images stay whole. If nothing
    else bears on it, its images are not compared, and what is seen is left to `record`.
    """
    listed_ids = parts.train.ids
    if parts.train.from_python:
        # A sampler or Subset may repeat an image, which counts once here.
        parts = parts._replace(train=parts.train.subset(np.sort(np.unique(listed_ids, return_index=True)[1])))
    if len(parts.train) < 2:
        raise InputError("there are too few images to train on some and hold others out")
    digests, in_extra = None, Digests()
    if not official or earlier or extra or parts.validation is not None:
        digests = compare(parts.present(), thorough=not official and spec.find_copies is not False)
        if extra:
            in_extra = extra.digests(digests)
        digests["use"] = np.maximum(earlier.uses(digests, official=official), SeenImages(in_extra).uses(digests))
        if not official:
            digests["use"] = _highest_in_cluster(digests)
        elif parts.validation is None:
            digests["cluster"] = np.arange(len(digests))
        parts = parts.with_digests(digests)
        _require_decodable(parts)

    train, validation, test = _separated(parts, spec, official=official, with_test=with_test)
    if train.from_python:
        rows = {name: row for row, name in enumerate(train.ids)}
        train = train.subset([rows[name] for name in listed_ids if name in rows])
    if spec.train_images is not None:
        train = train.sample(spec.train_images, spec.split_seed, "balanced")
    if digests is None:
        return train, validation, test, None
    seen = record(Parts(train, validation, test), digests, spec.group)
    return train, validation, test, earlier | replace(seen, trained=seen.trained | in_extra)


def record(parts: Parts, digests: np.ndarray, group: str | None = None) -> SeenImages:
    """Of a run on these parts. Others among all the `digests` count with the part that holds their copies."""
    train, validation, *_ = parts.present()
    is_trained = np.isin(digests["cluster"], train.digest_field("cluster"))
    is_validated = np.isin(digests["cluster"], validation.digest_field("cluster")) & ~is_trained
    test = digests[:0] if parts.test is None or parts.test.digests is None else parts.test.digests
    trained_on, validated_on = Digests.with_copies(digests[is_trained]), Digests.with_copies(digests[is_validated])
    return SeenImages(trained_on, validated_on, Digests.alone(test), len(test), group)


def _separated(
    parts: Parts, spec: DataSpec, *, official: bool, with_test: bool
) -> tuple[ImageSet, ImageSet, ImageSet | None]:
    train, validation, test = parts
    seed, by_position = spec.split_seed, train.digests is None or spec.find_copies is False
    if test is None and with_test:
        train, test = hold_out(train, len(train) // 5, seed) if by_position else _hold_out_test(train, seed)
    if validation is None:
        allowed = None if by_position else train.digest_field("use") < Use.TRAINED
        train, validation = hold_out(train, min(spec.validation_images, len(train) // 10), seed, allowed)
        chosen = validation.subset(range(min(len(validation), spec.validation_images)))
        if train.from_python:
            # The order of images that a caller gives as `validation`.
            _, chosen = hold_out(chosen, len(chosen), seed)
    else:
        if not by_position:
            validation = _without("validation", validation, Use.TRAINED, [train])
        _, chosen = hold_out(validation, spec.validation_images, seed)
    if not len(train):
        raise InputError("there are too few images to train on some and hold others out")
    if not len(chosen):
        raise InputError(
            "no image is left to validate on: each is trained on, in this run or an earlier one, or is a copy or in "
            "the group of one that is. Add new images, or accept a flattering validation with data.find_copies=false"
        )
    if test is not None and test.digests is not None:
        test = _without("test", test, Use.VALIDATED, [] if official else [train, validation])
        if not len(test):
            log.warning("No test image is left, so this run can only be evaluated on new images.")
    return train, chosen, test


def _hold_out_test(images: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """A fifth, with the test images of an earlier run among them."""
    uses, count = images.digest_field("use"), len(images) // 5
    allowed = uses < Use.VALIDATED
    if (uses == Use.VALIDATED).any():
        return hold_out(images, count, seed, allowed, uses == Use.HELD_OUT)
    # Validation, too, must come out of what was never trained on.
    return hold_out(images, min(count, 2 * int(allowed.sum()) // 3), seed, allowed)


def _without(part: str, images: ImageSet, use: Use, others: Sequence[ImageSet]) -> ImageSet:
    """Less those that an earlier run put to this use or a higher one, and those whose clusters are in the `others`."""
    left_out = images.digest_field("use") >= use
    for other in others:
        left_out |= np.isin(images.digest_field("cluster"), other.digest_field("cluster"))
    if left_out.any():
        log.warning(
            f"{left_out.sum():,} of the {len(images):,} {part} images are left out, as the model also meets them, "
            "their copies or their groups in training."
        )
    return images.subset(np.flatnonzero(~left_out))


def _highest_in_cluster(digests: np.ndarray) -> np.ndarray:
    """What was done with an image was done with its copies and its group."""
    highest = np.zeros(len(digests), np.uint8)
    np.maximum.at(highest, digests["cluster"], digests["use"])
    return highest[digests["cluster"]]


def _require_decodable(parts: Parts) -> None:
    """A file that was read but gave no pixels is damaged, and decoding it again names it."""
    for part in parts.present():
        has_pixels = part.digest_field("pixels").any(1) | part.digest_field("sketches").any((1, 2))
        for row in np.flatnonzero((part.digest_field("file") != 0) & ~has_pixels).tolist():
            part.image(row)
