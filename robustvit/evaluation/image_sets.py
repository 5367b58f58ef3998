"""The sets of images that a suite runs on, how their classes meet a model's, and what their errors add up to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from robustvit.data import corruptions, shift
from robustvit.data.catalogue import TestSet
from robustvit.data.given_images import GivenImages
from robustvit.data.images import FileImages, ImageSet, read_class_folders
from robustvit.data.known import KNOWN_SETS, known_set, squash
from robustvit.data.spec import STAND_INS, DataSpec
from robustvit.errors import InputError
from robustvit.results.report import CorruptionSummary, ShiftSummary
from robustvit.text import as_text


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
    """The clean test set, and then any corrupted or shifted ones. Each is read as iteration reaches it.

    Args:
        kind: A suite's `images`.
        samples: The most images to take from each set.
    """

    kind: str
    spec: DataSpec
    clean: TestSet
    root: Path | None
    samples: int | None
    seed: int
    places: dict[str, Path] = field(init=False, default_factory=dict)
    warnings: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.known = known_set(self.spec.name)
        self.warnings += [*self.clean.warnings, *[STAND_INS] * self.spec.is_generated]
        if self.samples is not None and self.samples > len(self.clean.images):
            count = len(self.clean.images)
            self.warnings.append(f"{self.samples} samples were asked for, but there are only {count} test images.")
        if self.kind == "test":
            return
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

    def __iter__(self) -> Iterator[NamedSet]:
        for name, images, class_names in self._whole_sets():
            # A caller's own images keep their order, which `report.adversarial` follows.
            sample = (
                images if isinstance(images, GivenImages) else images.sample(self.samples or len(images), self.seed)
            )
            yield NamedSet(name, sample, class_names)

    def _whole_sets(self) -> Iterator[NamedSet]:
        images, class_names, _ = self.clean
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
                assert isinstance(images, FileImages)
                relabelled = FileImages(position, images.ids, images.side, images.root)
                yield NamedSet(f"{name}/clean", relabelled.subset(np.flatnonzero(position >= 0)), wnids)

    def summary(self, errors: dict[str, float]) -> CorruptionSummary | dict[str, ShiftSummary]:
        """The figures that the papers print, from each set's error."""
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


class Classes(NamedTuple):
    """The outputs that compete (None: all), any names of theirs, and where a set's classes are among them."""

    keep: list[int] | None
    names: Sequence[str]
    positions: np.ndarray


def match_classes(found: NamedSet, model_names: Sequence[str] | None, outputs: int) -> Classes:
    """Match by name. A model that names no classes is taken to have the set's, or with 1,000 outputs, ImageNet's."""
    names = found.class_names
    if isinstance(found.images, GivenImages) and set(names).isdisjoint(model_names or ()):
        return _by_index(found.images.labels, names or model_names or (), outputs)
    if model_names is None:
        if outputs not in (len(names), 1000):
            raise InputError(f"the model has {outputs} classes, but the images have {len(names)}, such as {names[0]}")
        model_names = names if outputs == len(names) else known_set("imagenet").class_names
    # An older checkpoint spells its classes as the disk did.
    model_names = [as_text(name) for name in model_names]
    position = {name: index for index, name in enumerate(model_names)}
    restricted = shift.is_restricted(names)
    needed = names if restricted else [names[label] for label in np.unique(found.images.labels)]
    if strangers := [name for name in needed if name not in position]:
        raise InputError(
            f"the images' class {strangers[0]} is not among the model's {len(model_names)} classes "
            f"({', '.join(model_names[:3])}, ...)"
        )
    index = [position.get(name, -1) for name in names]
    return Classes(index, names, np.arange(len(names))) if restricted else Classes(None, model_names, np.array(index))


def _by_index(labels: np.ndarray, names: Sequence[str], outputs: int) -> Classes:
    """Labels from Python are the model's own indices, unless both sides name their classes alike."""
    if labels.max() >= outputs:
        span = f"{labels.min()} to {labels.max()}"
        raise InputError(f"labels run from {span}, but the model's classes are 0 to {outputs - 1}")
    unnamed = map(str, range(len(names), outputs)) if names else ()
    return Classes(None, [*names[:outputs], *unnamed], np.arange(outputs))
