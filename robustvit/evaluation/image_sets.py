"""The sets of images that a job runs on, how they are sampled and read, and what their errors add up to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from robustvit.data import corruptions, shift
from robustvit.data.eval_sets import TestSet
from robustvit.data.generated import CORRUPTIONS
from robustvit.data.images import ImageSet, Sampling, read_class_folders
from robustvit.data.known import KNOWN_SETS, known_set, squash
from robustvit.data.spec import STAND_INS, DataSpec
from robustvit.errors import InputError
from robustvit.evaluation.leaderboard import in_leaderboard_order
from robustvit.imaging.preprocess import Preprocess
from robustvit.results.report import CorruptionSummary, ShiftSummary

KEPT_CROP = (
    "This folder was begun with a crop of 0.875 and a bilinear filter, and keeps them. "
    "For the model's own crop, give another --out."
)
POSED, SMALLEST_USUAL_SIDE = "rotation and shift", 100
GENERATED = "These corruptions were generated from the test images. Published sets give other figures: do not mix them."
SMALL_IMAGES = (
    "The severities are those for photos of about 224 px. Blur and snow are far harsher on images this small."
)


def is_shifted_folder(folder: Path) -> bool:
    """Whether `folder` bears the published name of a corrupted or shifted set."""
    names = [f"{known.title}-C" for known in KNOWN_SETS] + [*chain(*shift.FOLDER_NAMES.values())]
    return squash(folder.absolute().name) in map(squash, names)


class NamedSet(NamedTuple):
    name: str
    images: ImageSet
    class_names: tuple[str, ...]


@dataclass
class ImageSets:
    """The clean test set, and then any corrupted or shifted ones. Each is listed as iteration reaches it.

    Args:
        framing: The model's preprocessing, at the size that is attacked. Tensors from Python are taken as they are.
        samples: The most images to take from each set.
        sampling: None for stratified, unless a folder was begun in another way. `first` takes RobustBench's order.
        kind: A suite's `images`.
        root: Where the corrupted or shifted sets lie.
        may_generate: Whether corruptions are made from the test images, if no published ones are there.

    Attributes:
        generated: The names of the sets that are made so. Each is listed with the clean images.
    """

    spec: DataSpec
    clean: TestSet
    framing: Preprocess
    seed: int
    samples: int | None = None
    sampling: Sampling | Literal["first"] | None = None
    kind: str = "test"
    root: Path | None = None
    may_generate: bool = False
    generated: list[str] = field(init=False, default_factory=list)
    places: dict[str, Path] = field(init=False, default_factory=dict)
    warnings: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.known = known_set(self.spec.name)
        self.warnings += self.clean.warnings
        if self.spec.is_generated:
            self.warnings.append(STAND_INS)
        if self.samples is not None and self.samples > len(self.clean.images):
            count = len(self.clean.images)
            self.warnings.append(f"{self.samples} samples were asked for, but there are only {count} test images.")
        if self.kind == "robustbench":
            if self.sampling not in (None, "first"):
                raise InputError(
                    "suite robustbench takes the first images, as its leaderboard does: leave out --sampling"
                )
            self.kind, self.sampling = "test", "first"
        if self.sampling == "first":
            self.clean = in_leaderboard_order(self.clean, self.spec)
        if self.kind == "corruptions" and self.may_generate and not self._has_published_corruptions():
            self._generate_corruptions()
        elif self.kind != "test":
            self._find_shifted_sets()

    def _has_published_corruptions(self) -> bool:
        """A folder of their name counts, even if it is damaged."""
        if self.root is None or self.known.corrupted is None or not self.root.expanduser().is_dir():
            return False
        with suppress(InputError):
            return bool(corruptions.find_corruptions(self.root, self.known))
        return corruptions.published_folder(self.root, f"{self.known.title}-C") is not None

    def _generate_corruptions(self) -> None:
        if self.shape[0] not in (1, 3):
            raise InputError(f"corruptions are made from grey or RGB images, and these have {self.shape[0]} channels")
        self.generated = [f"{name}/{severity}" for name in CORRUPTIONS for severity in corruptions.SEVERITIES]
        self.generated.append(POSED)
        self.warnings.append(GENERATED)
        if max(self.shape[1:]) < SMALLEST_USUAL_SIDE:
            self.warnings.append(SMALL_IMAGES)

    def _find_shifted_sets(self) -> None:
        if self.root is None:
            raise InputError(f"suite {self.kind} needs --shifted_root, the folder that holds its images")
        if self.kind == "shift":
            if self.known.name != "imagenet":
                raise InputError(f"suite shift is for --data.name imagenet, not {self.known.name}")
            self.places = shift.find_shifted(self.root)
            return
        self.places = corruptions.find_corruptions(self.root, self.known)
        if missing := [name for name in corruptions.ALEXNET_ERRORS if name not in self.places]:
            self.warnings.append(f"mCE is not comparable with published figures: it lacks {', '.join(missing)}.")
        for name, path in self.places.items():
            if unknown := corruptions.unknown_classes(path, self.clean.class_names):
                self.warnings.append(f"{len(unknown)} folders under {name} are no class of the set, and were skipped.")

    def continue_from(self, earlier: dict[str, Any], model_names: Sequence[str]) -> None:
        """Keep a folder's sample and crop, as chunks of two kinds add up to the figure of neither."""
        if not self.sampling and earlier.get("sampling") == "first":
            self.clean = in_leaderboard_order(self.clean, self.spec)
        self.sampling = self.sampling or earlier.get("sampling")
        # With a model that names no classes, numbers sorted as text gave a wrong figure. That folder is refused.
        names = self.clean.class_names
        is_numbered = not self.clean.images.from_python and all(map(str.isdecimal, names))
        if earlier.get("format") == 1 and is_numbered and set(names) <= set(model_names):
            self.clean = _sorted_as_text(self.clean)
        if self.crop and earlier and earlier["crop"] is None:
            self.framing = Preprocess(self.framing.size)
            self.warnings.append(KEPT_CROP)

    @property
    def has_photos(self) -> bool:
        return not (self.clean.images.side or self.clean.images.from_python)

    @property
    def is_sample(self) -> bool:
        return self.samples is not None and (self.samples < len(self.clean.images) or bool(self.places))

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W) of what `read` gives."""
        images = self.clean.images
        return images.shape(self.clean.native_size) if images.from_python else self.framing.shape

    @property
    def side(self) -> int | None:
        """The resolution that is attacked. None for tensors that are not square."""
        return self.clean.images.side if self.clean.images.from_python else max(self.shape[1:])

    @property
    def crop(self) -> dict[str, Any] | None:
        """How photos are cut out, as a result records it. None for the crop that training validates with."""
        framing = self.framing
        if not self.has_photos or _crop_of(framing) == _crop_of(Preprocess()):
            return None
        return _crop_of(framing)

    def read(self, images: ImageSet, rows: Sequence[int]) -> Tensor:
        """Float32 (N, C, H, W). Small squares, and the published corruptions of photos, are used whole."""
        channels, height, width = self.shape
        if images.side:
            return images.read(rows, Preprocess.whole((height, width), channels=channels))
        return images.read(rows, height if self.crop is None and (channels, height) == (3, width) else self.framing)

    def __iter__(self) -> Iterator[NamedSet]:
        for name, images, class_names in self._whole_sets():
            if self.sampling == "first":
                images = images.subset(range(min(len(images), self.samples or len(images))))
            elif self.samples is not None and self.samples < len(images):
                images = images.sample(self.samples, self.seed, self.sampling or "stratified")
            elif not images.from_python:
                # The classes take turns, so that each is among the first images. A caller's tensors keep their order.
                images = images.sample(len(images), self.seed, "balanced")
            yield NamedSet(name, images, class_names)
            yield from (NamedSet(generated, images, class_names) for generated in self.generated)

    def _whole_sets(self) -> Iterator[NamedSet]:
        images, class_names = self.clean.images, self.clean.class_names
        yield NamedSet("clean", images, class_names)
        for name, path in self.places.items():
            if self.kind == "corruptions":
                for severity, corrupted in enumerate(corruptions.read_severities(path, self.known, class_names), 1):
                    yield NamedSet(f"{name}/{severity}", corrupted, class_names)
                continue
            wnids = shift.shifted_classes(name)
            yield NamedSet(name, read_class_folders(path, wnids), wnids)
            position = np.array([wnids.index(wnid) if wnid in wnids else -1 for wnid in class_names])[images.labels]
            if shift.is_restricted(wnids) and (position >= 0).any():
                relabelled = replace(images, labels=position)
                yield NamedSet(f"{name}/clean", relabelled.subset(np.flatnonzero(position >= 0)), wnids)

    def summary(self, errors: dict[str, float]) -> CorruptionSummary | dict[str, ShiftSummary]:
        """The figures that the papers print, from each set's error."""
        if self.generated:
            made = _corruption_summary({name: each for name, each in errors.items() if name != POSED}, normalise=False)
            return made | {"mce": None, "generated": True, "rotation_and_shift": errors[POSED]}
        if self.kind == "corruptions":
            return _corruption_summary(errors, normalise=self.known.name == "imagenet")
        summary: dict[str, ShiftSummary] = {}
        for name in self.places:
            clean = errors.get(f"{name}/clean") if shift.is_restricted(shift.shifted_classes(name)) else errors["clean"]
            difference = None if clean is None else errors[name] - clean
            summary[name] = {"clean_error": clean, "shifted_error": errors[name], "difference": difference}
        return summary


def _corruption_summary(errors: dict[str, float], normalise: bool) -> CorruptionSummary:
    severities = defaultdict(list)
    for name, error in errors.items():
        severities[name.partition("/")[0]].append(error)
    (clean,) = severities.pop("clean")
    means = {name: fmean(values) for name, values in severities.items()}
    mean = difference = mce = None
    if counted := {name: error for name, error in means.items() if name in corruptions.ALEXNET_ERRORS}:
        mean = fmean(counted.values())
        mce = fmean(error / corruptions.ALEXNET_ERRORS[name] for name, error in counted.items()) if normalise else mean
        difference = mean - clean
    return {"clean_error": clean, "mean_error": mean, "difference": difference, "mce": mce, "corruptions": means}


def _sorted_as_text(test: TestSet) -> TestSet:
    """As a request of format 1 has classes that are named by numbers."""
    names = tuple(sorted(test.class_names))
    labels = np.array([names.index(name) for name in test.class_names])[test.images.labels]
    return replace(test, images=replace(test.images, labels=labels), class_names=names)


def _crop_of(framing: Preprocess) -> dict[str, Any]:
    mode = f"{framing.crop_mode}, floored" if framing.floor_margin else framing.crop_mode
    return {"fraction": framing.crop_fraction, "interpolation": framing.interpolation, "mode": mode}
