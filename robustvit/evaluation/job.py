"""The job behind an evaluation and a certification: one chunk of images at a time, in memory or into a folder."""

import hashlib
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit import __version__
from robustvit.attacks.pgd import Model
from robustvit.data.checks import PIXEL_SLACK
from robustvit.data.headers import checked
from robustvit.durations import spell_cost
from robustvit.errors import InputError, decoding, require_range
from robustvit.evaluation.classes import Classes, match_classes, require_order
from robustvit.evaluation.identity import ImageHashes, are_alike, hash_images, sample_outputs
from robustvit.evaluation.image_sets import ImageSets, NamedSet
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.oracle import Oracle
from robustvit.evaluation.progress import Progress
from robustvit.evaluation.victim import RANDOMNESS_IMAGES, Victim
from robustvit.models.card import Topic
from robustvit.models.outputs import label_pairs
from robustvit.models.own import published_normalisation
from robustvit.models.service import Service
from robustvit.models.state import evaluating
from robustvit.results.certificate import Certificate
from robustvit.results.chunks import ChunkStore
from robustvit.results.report import Access, Report, Source
from robustvit.seeding import seeded

log = logging.getLogger(__name__)
LIBRARIES = ("torch", "torchvision", "timm", "torchattacks", "pyautoattack", "numpy", "pillow")
# The order of the classes is checked on this many images, or on two of each class.
ORDER_IMAGES = 256
NORMALISATION_IMAGES = 64
BY_ORDER = "The model's classes are taken to be the images' own, in their order, as nothing matches them by name."
PartT = TypeVar("PartT")
ResultT = TypeVar("ResultT", bound=Report | Certificate)


class Chunk(NamedTuple):
    """Some `rows` of a set. Chunks are numbered through all the sets."""

    found: NamedSet
    rows: range
    number: int


def library_versions() -> dict[str, str]:
    versions = {"robustvit": __version__}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@contextmanager
def examined(
    model: nn.Module, sets: ImageSets, device: torch.device, batch_size: int, access: Access | None = None
) -> Iterator[Victim]:
    """The model as attacks need it, tried on the first few images. Afterwards it is as it was."""
    require_range("seed", sets.seed, 0, 2**32 - 1)
    require_range("batch_size", batch_size, 1)
    if isinstance(model, Service) and not access:
        raise InputError(
            f"{model.name} is no torch.nn.Module, so it can only be asked: evaluate it with access scores or labels"
        )
    images, test = first_images(sets), sets.clean
    if 0 < images.max() <= 1 / 255 + PIXEL_SLACK and _is_nearly_black(sets):
        raise InputError("no pixel is brighter than 1/255, as if the images had been divided by 255 twice")
    classes, multi_label = len(test.class_names) or int(test.images.labels.max()) + 1, test.images.multi_label
    with evaluating(model, device) as snapshot, Progress() as progress:
        with seeded(sets.seed):
            victim = (
                Oracle(snapshot, images, batch_size, progress, test.class_names, access == "scores", multi_label)
                if access
                else Victim(snapshot, images, batch_size, progress, classes, multi_label)
            )
        yield victim


def first_images(sets: ImageSets) -> Tensor:
    return sets.read(sets.clean.images, range(min(RANDOMNESS_IMAGES, len(sets.clean.images))))


def _is_nearly_black(sets: ImageSets) -> bool:
    images = sets.clean.images
    return all(sets.read(images, [row]).max() <= 1 / 255 + PIXEL_SLACK for row in range(len(images)))


class Job(ABC, Generic[PartT, ResultT]):
    """A measurement of an `examined` model. A subclass says what it does with a chunk, and what the parts add up to."""

    store_type: ClassVar[type[ChunkStore[Any]]]
    # How to make a job shorter that would take more than a day.
    shorter: ClassVar[str]

    def __init__(self, victim: Victim, opened: OpenedModel, sets: ImageSets, command: str) -> None:
        self.victim, self.opened, self.sets, self.command = victim, opened, sets, command
        self.card = victim.card(opened.card)
        self.clean = next(iter(sets))
        self.classes = self._match(self.clean)
        if self.classes.matched_by == "order":
            self.check_order(lambda images: victim.draw(images)[0])
        published = None if isinstance(victim, Oracle) else published_normalisation(opened.model)
        if published and len(published[0]) == sets.shape[0]:
            self._check_normalisation(*published)
        self._examination = victim.passes

    def estimate(self, folder: Path | None) -> str:
        """The time for what `folder` lacks, as a sentence. It refuses a folder that holds another job."""
        return spell_cost(self._seconds(self.images_left(folder)), self.shorter)

    def images_left(self, folder: Path | None) -> int:
        if folder is None or not (store := self.store_type(folder)).started:
            return self._hashes.count
        store.require_same(self._request(store))
        if store.finished:
            return 0
        return sum(len(each.rows) for each in self._chunks() if not store.has_part(each.number))

    def run(self, folder: Path | None = None) -> ResultT:
        """With a `folder`, the results are written there, going on from whatever this same request has left."""
        if folder is None:
            return self._described(self._summarise(self._parts(None)))
        store = self.store_type(folder)
        with store.claimed(self._request(store)):
            log.info("%s on %s images, into %s", self._title(), f"{self._hashes.count:,}", folder)
            if store.finished:
                result = self._read_result(folder)
                result.warnings += [each for each in self.sets.warnings if each not in result.warnings]
                result.positions = self._positions()
                return result
            result = self._described(self._summarise(self._parts(store)))
            result.source = self._source()
            self._finish(store, result)
        return result

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """All that decides the figures, besides the model and the images."""

    @abstractmethod
    def _seconds(self, images: int) -> float: ...

    @abstractmethod
    def _split(self, images: int) -> list[range]:
        """The rows of each chunk, in a set of this many images."""

    @abstractmethod
    def _measure(self, chunk: Chunk, folder: Path | None) -> PartT: ...

    @abstractmethod
    def _summarise(self, parts: Iterator[PartT]) -> ResultT: ...

    @abstractmethod
    def _read_result(self, folder: Path) -> ResultT: ...

    def _resumed(self, chunk: Chunk, part: PartT) -> PartT:
        """Sees each part that an earlier call measured."""
        return part

    def _finish(self, store: ChunkStore[PartT], result: ResultT) -> None:
        store.finish(result)

    def _chunks(self) -> Iterator[Chunk]:
        numbers = count()
        return (Chunk(found, rows, next(numbers)) for found in self.sets for rows in self._split(len(found.images)))

    def _parts(self, store: ChunkStore[PartT] | None) -> Iterator[PartT]:
        done, total = 0, self._hashes.count if store else len(self.clean.images) * (1 + len(self.sets.generated))
        for chunk in self._chunks():
            if store and store.has_part(chunk.number):
                yield self._resumed(chunk, store.part(chunk.number))
            else:
                self.victim.progress.chunk(done, len(chunk.rows), total)
                part = self._measure(chunk, store.folder if store else None)
                if store:
                    store.save_part(chunk.number, part)
                yield part
            done += len(chunk.rows)

    def _read(self, found: NamedSet, rows: range) -> tuple[Tensor, Tensor]:
        """Images and labels, with the victim set to their classes."""
        classes = self._match(found)
        self.victim.keep = classes.keep
        return self.sets.read(found.images, rows), torch.from_numpy(classes.positions[found.images.truth(rows)])

    def _match(self, found: NamedSet) -> Classes:
        return match_classes(found, self.card.classes, self.victim.outputs)

    def check_order(self, model: Model) -> None:
        """Refuse the victim, or a model that stands in for it, if its answers suggest another order of the classes."""
        names, victim = self.sets.clean.class_names, self.victim
        images = self.sets.clean.images.sample(max(ORDER_IMAGES, 2 * len(names)), self.sets.seed, "balanced")
        batches = torch.arange(len(images)).split(victim.batch_size)
        with seeded(self.sets.seed), torch.no_grad():
            logits = [model(self.sets.read(images, rows.tolist()).to(victim.device)) for rows in batches]
        answers = torch.cat(logits).argmax(1).cpu().numpy()
        require_order(names, self.classes.positions, images.labels, answers, victim.outputs)

    def _check_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Refuse a model that knows these images, and knows them better when they are normalised."""
        images, labels = self._read(self.clean, range(min(NORMALISATION_IMAGES, len(self.clean.images))))
        images, labels = images.to(self.victim.device), labels.to(self.victim.device)
        normalised = (images - images.new_tensor(mean).view(-1, 1, 1)) / images.new_tensor(std).view(-1, 1, 1)
        with seeded(self.sets.seed):
            logits = [self.victim.draw(each)[0] for each in (images, normalised)]
        if self.victim.multi_label:
            logits = list(map(label_pairs, logits))
        raw, loss = (F.cross_entropy(each, labels) for each in logits)
        if loss < raw and loss < math.log(logits[0].shape[1]) / 2:
            raise InputError(
                "the model does better on normalised images than on the [0, 1] ones that it would get: open it with "
                "robustvit.load(NAME), or give robustvit.wrap(net, mean=..., std=...), with 0 and 1 for no change"
            )

    def _described(self, result: ResultT) -> ResultT:
        """With what it was measured on, and what was assumed."""
        sets, stored = self.sets, self.opened.checkpoint
        topics: list[Topic] = ["normalisation"]
        if not sets.clean.left_out and not (stored and stored.data.name == sets.spec.name):
            topics.append("seen")
        if sets.has_photos:
            topics.append("framing")
        if self.classes.matched_by == "name" and self.card.classes:
            topics.append("classes")
        result.assumptions = [*self.card.assumptions(*topics), *sets.clean.assumptions, *self.victim.assumptions]
        if self.classes.matched_by == "order":
            result.assumptions.append(BY_ORDER)
        result.sampling = (sets.sampling or "stratified") if sets.is_sample else "all"
        result.left_out, result.positions = sets.clean.left_out, self._positions()
        result.passes += self._examination
        result.warnings = sets.warnings + result.warnings
        result.versions, result.command, result.thresholds = library_versions(), self.command, self.opened.thresholds
        return result

    def _positions(self) -> Tensor | None:
        return torch.from_numpy(self.sets.clean.kept) if self.clean.images.from_python else None

    @cached_property
    def _hashes(self) -> ImageHashes:
        """Listing every set also refuses bad files and classes before the long work."""
        return hash_images(map(self._checked, self.sets))

    def _checked(self, found: NamedSet) -> NamedSet:
        self._match(found)
        if found.name != "clean" and found.name not in self.sets.generated:
            checked([found.images], find_side=False)
        return found

    @cached_property
    def _outputs(self) -> dict[str, Any]:
        if isinstance(self.victim, Oracle):
            return self.victim.fingerprint()
        return sample_outputs(self.victim, first_images(self.sets))

    def _source(self) -> Source:
        sets = self.sets
        source = self.opened.source | {"data": sets.spec.name, "root": sets.spec.root, "crop": sets.crop}
        if isinstance(self.opened.model, Service):
            # Its weights are out of sight, so its answers tell it from another of the same name.
            source["weights_sha256"] = hashlib.sha256(repr(self._outputs["mean"]).encode()).hexdigest()
        source |= {"images_sha256": self._hashes.content, "sample_sha256": self._hashes.sample}
        source |= {"resolution": sets.side, "batch_size": self.victim.batch_size}
        return cast(Source, source | {"device": str(self.victim.model_device), "working_directory": str(Path.cwd())})

    def _request(self, store: ChunkStore[PartT]) -> dict[str, Any]:
        """What is stored in a new folder, and compared with the request in one that has been begun."""
        sets, victim = self.sets, self.victim
        request: dict[str, Any] = {"model": [self.opened.source[key] for key in ("model", "weights_sha256", "reit")]}
        request |= {"images": self._hashes.sample, "pixels": self._hashes.content, "crop": sets.crop}
        request |= {"seed": sets.seed, **self._settings(), "classes": self.classes.positions.tolist()}
        request |= {"batch_size": victim.batch_size if victim.batch_dependent else None, "outputs": self._outputs}
        if not store.started:
            return request | {"sampling": sets.sampling or "stratified"}
        earlier = store.request.get("outputs")
        with decoding(store.folder / store.request_file):
            return request | {"outputs": earlier} if earlier and are_alike(self._outputs, earlier) else request
