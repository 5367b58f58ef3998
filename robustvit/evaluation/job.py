"""Measuring a model on sets of images, one chunk at a time, in memory or into a folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import count, islice
from math import prod
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

import robustvit
from robustvit.data.catalogue import TestSet
from robustvit.data.checks import PIXEL_SLACK
from robustvit.data.images import FileImages
from robustvit.durations import spell_cost
from robustvit.evaluation.choices import OpenedModel
from robustvit.evaluation.cost import evaluation_seconds, protocol_passes
from robustvit.evaluation.crops import read_cropped
from robustvit.evaluation.identity import ImageHashes, behaviour, hash_images, in_terms_of
from robustvit.evaluation.image_sets import Classes, ImageSets, NamedSet, match_classes
from robustvit.evaluation.measure import Protocol, chunks, measure
from robustvit.evaluation.progress import Meter
from robustvit.evaluation.saving import make_pngs, require_savable, unsaved
from robustvit.evaluation.victim import Victim
from robustvit.models.attention_maps import attention_map, has_attention_map
from robustvit.models.classifier import Classifier
from robustvit.models.spec import Crop
from robustvit.models.state import Loan, borrowed
from robustvit.results.adversarial import PngFolder, claimed_pngs
from robustvit.results.pictures import Examples, save_curve, save_examples
from robustvit.results.report import Report, Source
from robustvit.results.rows import Part, Row
from robustvit.results.store import Store, read_report, read_rows
from robustvit.results.summary import summarise
from robustvit.seeding import seeded

log = logging.getLogger(__name__)
PICTURED_IMAGES = 8
NEARLY_BLACK = "No pixel is brighter than 1/255, as if the images had been divided by 255 twice."
LIBRARIES = ("torch", "torchvision", "timm", "torchattacks", "pyautoattack", "numpy", "pillow")


def library_versions() -> dict[str, str]:
    return {"robustvit": robustvit.__version__} | {name: version(name) for name in LIBRARIES}


def usual_side(model: nn.Module, test: TestSet) -> int:
    """Small square images are used whole, and photos are cut to the model's size."""
    return test.images.side or (model.spec.image_size if isinstance(model, Classifier) else 0) or test.native_size


@contextmanager
def examined(
    opened: OpenedModel,
    sets: ImageSets,
    protocol: Protocol,
    device: torch.device,
    command: str,
    crop: Crop | None = None,
) -> Iterator["Evaluation"]:
    """Borrow the model, and try it on the first few images."""
    with borrowed(opened.model, device) as loan, Meter() as meter:
        yield Evaluation(opened, loan, meter, sets, protocol, command, crop)


class Evaluation:
    """A protocol, ready to be run on a borrowed model.

    Attributes:
        adversarial: A tensor to put each image's worst example in. It is dropped if some were made in an earlier call.
    """

    def __init__(
        self,
        opened: OpenedModel,
        loan: Loan,
        meter: Meter,
        sets: ImageSets,
        protocol: Protocol,
        command: str,
        crop: Crop | None,
    ) -> None:
        self.opened, self.sets, self.command, self.crop = opened, sets, command, crop
        self.adversarial: Tensor | None = None
        self._png_folder: Path | None = None
        self._pngs: PngFolder | None = None
        self.size, images = protocol.threat.resolution or sets.clean.native_size, sets.clean.images
        self.protocol = replace(protocol, threat=protocol.threat.fitted((len(images), *images.shape(self.size))))
        self.first_images = read_cropped(images, range(min(PICTURED_IMAGES, len(images))), self.size, crop)
        with seeded(protocol.seed):
            self.victim = Victim(loan, self.first_images, protocol.batch_size, meter)
        protocol.require_measurable(self.victim)
        self._examination = self.victim.passes

    @cached_property
    def hashes(self) -> ImageHashes:
        return hash_images(map(self._checked, self.sets))

    def estimate(self, images_left: int) -> str:
        found = next(iter(self.sets))
        images, labels = self._read(found, range(min(len(found.images), self.protocol.batch_size)))
        seconds = evaluation_seconds(self.victim, self.protocol, images, labels, images_left)
        return spell_cost(seconds, "score fewer images with --samples, or take a first look with --suite quick")

    def save_into(self, folder: Path | None) -> None:
        """Also save the broken images' examples there, as PNGs."""
        if folder:
            require_savable(self.protocol, self.first_images.shape[1])
        self._png_folder = folder

    def in_memory(self) -> Report:
        with claimed_pngs(self._png_folder, None) as self._pngs:
            return self.report()

    def into(self, folder: Path) -> Report:
        """Write the results to `folder`, going on from whatever this same request has left there."""
        protocol, hashes, crop = self.protocol, self.hashes, self.crop and asdict(self.crop)
        source = self.opened.source | {"data": self.sets.spec.name, "root": self.sets.spec.root, "crop": crop}
        source |= {"images_sha256": hashes.content, "sample_sha256": hashes.sample}
        source |= {"resolution": protocol.threat.resolution, "batch_size": protocol.batch_size}
        source["device"] = str(self.victim.model_device)
        request: dict[str, Any] = {"model": [source[key] for key in ("model", "weights_sha256", "reit")]}
        request |= {"images": hashes.sample, "suite": protocol.suite.model_dump(), "threat": protocol.threat.plain()}
        request |= {"seed": protocol.seed, "repeats": protocol.repeats, "curve": protocol.curve}
        request |= {"pixels": hashes.content, "crop": crop} | behaviour(self.victim)

        earlier = Store(folder).request_as_stored if Store(folder).started else {}
        with (
            claimed_pngs(self._png_folder, earlier or request) as self._pngs,
            Store(folder).claimed(in_terms_of(earlier, request)) as store,
        ):
            against = f" against {protocol.threat}" if protocol.suite.attacks else ""
            log.info("Suite %s on %s images%s, into %s", protocol.suite.name, f"{hashes.count:,}", against, folder)
            if store.finished:
                report = read_report(folder)
                report.warnings += [warning for warning in self.sets.warnings if warning not in report.warnings]
                if self._pngs:
                    found, rows = next(iter(self.sets)), read_rows(folder)
                    for chunk in self._chunks(found):
                        self._save(found, chunk, list(islice(rows, len(chunk))))
                    report.saved_adversarial = self._pngs.counts()
                return report
            report = self.report(store)
            report.source = cast(Source, source)
            if report.curve:
                save_curve(folder, report)
            store.finish(report)
        return report

    def report(self, store: Store | None = None) -> Report:
        """Measure the chunks that `store` lacks, or with none, all of them."""
        suite, names = self.protocol.suite, self._classes(next(iter(self.sets))).names
        threat = self.protocol.threat if suite.attacks else None
        report = summarise(self._parts(store), suite.name, suite.version, threat, self.protocol.seed, names)
        report.passes += self._examination
        report.warnings = self.sets.warnings + report.warnings
        report.summary = self.sets.summary({name: each["error"] for name, each in report.sets.items()})
        report.versions, report.command, report.adversarial = library_versions(), self.command, self.adversarial
        report.saved_adversarial = self._pngs.counts() if self._pngs else None
        return report

    def _parts(self, store: Store | None) -> Iterator[Part]:
        numbers, done, total = count(), 0, self.hashes.count if store else len(self.sets.clean.images)
        for found in self.sets:
            for chunk, number in zip(self._chunks(found), numbers, strict=False):
                if store and store.has_part(number):
                    self.adversarial, part = None, store.part(number)
                    self._save(found, chunk, part.rows)
                    yield part
                else:
                    expected = partial(protocol_passes, self.victim, self.protocol, len(chunk))
                    self.victim.meter.chunk(done, len(chunk), total, expected)
                    yield self._measure(found, chunk, number, store)
                done += len(chunk)

    def _measure(self, found: NamedSet, chunk: range, number: int, store: Store | None) -> Part:
        images, labels = self._read(found, chunk)
        ids = [found.images.ids[row] for row in chunk]
        protocol = replace(self.protocol, threat=self.protocol.threat.of(slice(chunk.start, chunk.stop)))
        part, worst = measure(self.victim, protocol, images, labels, ids, number)
        for row in part.rows:
            row.set = found.name
        if 0 < images.max() <= 1 / 255 + PIXEL_SLACK:
            part.warnings.append(NEARLY_BLACK)
        if self.adversarial is not None:
            self.adversarial[chunk.start : chunk.stop] = worst
        if store:
            if number == 0 and self.protocol.suite.attacks:
                with seeded(self.protocol.seed):
                    examples = _examples(self.victim, images, worst, part.rows, self._classes(found).names)
                save_examples(store.folder, examples, f"Suite {self.protocol.suite.name}, {self.protocol.threat}")
            store.save_part(number, part)
        self._save(found, chunk, part.rows, worst)
        return part

    def _save(self, found: NamedSet, chunk: range, rows: list[Row], worst: Tensor | None = None) -> None:
        """A folder keeps no examples, so a chunk from an earlier call has its broken images attacked again."""
        if not self._pngs or not (wanted := unsaved(self._pngs, chunk, rows)):
            return
        index = torch.tensor(list(wanted))
        images, labels = (each[index - chunk.start] for each in self._read(found, chunk))
        if worst is None:
            log.info("Attacking %s broken images again, to save their examples", f"{len(wanted):,}")
            self.victim.meter.set_description_str(f"Broken images among {chunk.start + 1:,} to {chunk.stop:,}", False)
            again = replace(self.protocol, threat=self.protocol.threat.of(index), curve=())
            _, examples = measure(self.victim, again, images, labels, [row.id for row in wanted.values()], 0)
        else:
            examples = worst[index - chunk.start]
        self._pngs.add(
            make_pngs(self.victim, self.protocol, wanted, images, labels, examples, self._classes(found).names)
        )

    def _chunks(self, found: NamedSet) -> list[range]:
        return chunks(len(found.images), prod(found.images.shape(self.size)))

    def _read(self, found: NamedSet, rows: range) -> tuple[Tensor, Tensor]:
        """Images and labels, with the victim set to their classes."""
        self.victim.keep, _, positions = self._classes(found)
        labels = torch.from_numpy(positions[found.images.labels[rows]])
        return read_cropped(found.images, rows, self.size, self.crop), labels

    def _classes(self, found: NamedSet) -> Classes:
        return match_classes(found, self.opened.class_names, self.victim.outputs)

    def _checked(self, found: NamedSet) -> NamedSet:
        """Refuse bad files and classes before the long work."""
        self._classes(found)
        if isinstance(found.images, FileImages) and found.name != "clean":
            found.images.check()
        return found


def _examples(victim: Victim, images: Tensor, worst: Tensor, rows: list[Row], names: Sequence[str]) -> Examples:
    """The first few images, preferring those that the model gets right."""
    shown = sorted(range(len(rows)), key=lambda position: rows[position].clean < 0.5)[:PICTURED_IMAGES]
    model, device = victim.model, victim.model_device
    pair = images[shown].to(device), worst[shown].to(device)
    maps = [attention_map(model, each).cpu().numpy() if has_attention_map(model) else np.empty(0) for each in pair]
    clean, adversarial = (each.permute(0, 2, 3, 1).cpu().numpy() for each in pair)
    names = names or list(map(str, range(victim.classes)))
    labels, predictions = np.array([(names[rows[at].label], names[rows[at].prediction]) for at in shown]).T
    return Examples(clean, adversarial, labels, predictions, *maps)
