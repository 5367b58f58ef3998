"""The job that runs a suite."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustvit.errors import InputError
from robustvit.evaluation.cost import evaluation_seconds
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import Chunk, Job
from robustvit.evaluation.measure import Protocol, chunks, measure
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.saving import make_pngs, require_savable, unsaved
from robustvit.evaluation.suites import Suite, read_suite
from robustvit.evaluation.victim import Victim
from robustvit.models.attention_maps import attention_map, has_attention_map
from robustvit.results.adversarial import PngFolder, claimed_pngs
from robustvit.results.chunks import ChunkStore
from robustvit.results.pictures import Examples, save_curve, save_examples
from robustvit.results.report import Report
from robustvit.results.rows import Part, Row
from robustvit.results.store import Store, read_report, read_rows
from robustvit.results.summary import summarise
from robustvit.seeding import seeded

log = logging.getLogger(__name__)
PICTURED_IMAGES = 8


class Evaluation(Job[Part, Report]):
    """A protocol, ready to be run.

    Args:
        pngs: A folder for the broken images' examples.

    Attributes:
        examples: A tensor to put each image's example in. It is dropped if some were made in an earlier call.
    """

    store_type = Store
    shorter = "score fewer images with --samples, or take a first look with --suite quick"

    def __init__(
        self, victim: Victim, opened: OpenedModel, sets: ImageSets, command: str, protocol: Protocol, pngs: Path | None
    ) -> None:
        protocol.require_measurable(victim)
        if pngs:
            require_savable(protocol, sets.shape[0])
        super().__init__(victim, opened, sets, command)
        test, threat = sets.clean, protocol.threat
        if test.images.from_python and test.left_out:
            # A mask for each image covers those that are left out too.
            threat = threat.fitted((len(test.images) + test.left_out, *sets.shape)).of(torch.from_numpy(test.kept))
        self.protocol = replace(protocol, threat=threat.fitted((len(test.images), *sets.shape)))
        self.examples: Tensor | None = None
        self._png_folder = pngs
        self._pngs: PngFolder | None = None
        self._is_shipped: bool | None = _is_shipped(protocol.suite)

    def continue_from(self, earlier: dict[str, Any]) -> None:
        """Keep the version of a shipped suite that a folder was begun with."""
        suite, stored = self.protocol.suite, earlier.get("suite")
        if self._is_shipped and stored and stored["name"] == suite.name and stored["version"] < suite.version:
            self.protocol, self._is_shipped = replace(self.protocol, suite=Suite.model_validate(stored)), None
            self.sets.warnings.append(
                f"This folder was begun with version {stored['version']} of suite {suite.name}, and keeps it. "
                f"For version {suite.version}, which is harder to fool, give another --out."
            )

    def run(self, folder: Path | None = None) -> Report:
        request = None
        if folder and self._png_folder:
            store = Store(folder)
            store.require_same(self._request(store))
            request = store.request_as_stored if store.started else self._request(store)
        with claimed_pngs(self._png_folder, request) as self._pngs:
            report = super().run(folder)
            report.saved_adversarial = self._pngs.counts() if self._pngs else None
        return report

    def _title(self) -> str:
        suite = self.protocol.suite
        return f"Suite {suite.name} against {self.protocol.threat}" if suite.attacks else f"Suite {suite.name}"

    def _settings(self) -> dict[str, Any]:
        protocol = self.protocol
        settings = {"threat": protocol.threat.plain(), "repeats": protocol.repeats, "curve": protocol.curve}
        return {"suite": protocol.suite.model_dump()} | settings

    def _request(self, store: ChunkStore[Part]) -> dict[str, Any]:
        request = super()._request(store)
        # A suite that was stored before a setting existed is the same as one with that setting's default.
        with suppress(KeyError, ValueError):
            if store.started and Suite.model_validate(store.request["suite"]) == self.protocol.suite:
                del request["suite"]
        return request

    def _seconds(self, images: int) -> float:
        first = self._read(self.clean, range(min(len(self.clean.images), self.protocol.batch_size)))
        return evaluation_seconds(self.victim, self.protocol, *first, images)

    def _split(self, images: int) -> list[range]:
        return chunks(images, prod(self.sets.shape))

    def _measure(self, chunk: Chunk, folder: Path | None) -> Part:
        found, rows, number = chunk
        images, labels = self._read(found, rows)
        protocol = replace(self.protocol, threat=self.protocol.threat.of(slice(rows.start, rows.stop)))
        part, examples = measure(
            self.victim, protocol, images, labels, found.images.ids[rows.start : rows.stop], number
        )
        for row in part.rows:
            row.set = found.name
        if self.examples is not None:
            self.examples[rows.start : rows.stop] = examples
        if folder and number == 0 and protocol.suite.attacks:
            with seeded(protocol.seed):
                pictured = _pictured(self.victim, images, examples, part.rows, self.classes.names)
            save_examples(folder, pictured, f"Suite {protocol.suite.name}, {self.protocol.threat}")
        self._save_pngs(chunk, part.rows, examples)
        return part

    def _resumed(self, chunk: Chunk, part: Part) -> Part:
        self.examples = None
        self._save_pngs(chunk, part.rows)
        return part

    def _summarise(self, parts: Iterator[Part]) -> Report:
        suite, threat = self.protocol.suite, self.protocol.threat if self.protocol.suite.attacks else None
        report = summarise(parts, suite.name, suite.version, threat, self.protocol.seed, self.classes.names)
        report.summary = self.sets.summary({name: each["error"] for name, each in report.sets.items()})
        report.suite_shipped = self._is_shipped
        return report

    def _finish(self, store: ChunkStore[Part], result: Report) -> None:
        if result.curve:
            save_curve(store.folder, result)
        store.finish(result)

    def _read_result(self, folder: Path) -> Report:
        report, self.examples = read_report(folder), None
        if self._pngs:
            rows = read_rows(folder)
            for chunk in self._chunks():
                self._save_pngs(chunk, list(islice(rows, len(chunk.rows))))
        return report

    def _save_pngs(self, chunk: Chunk, rows: list[Row], examples: Tensor | None = None) -> None:
        """A folder keeps no examples, so a chunk from an earlier call has its broken images attacked again."""
        if not self._pngs or not (wanted := unsaved(self._pngs, chunk.rows, rows)):
            return
        index, start = torch.tensor(list(wanted)), chunk.rows.start
        images, labels = (each[index - start] for each in self._read(chunk.found, chunk.rows))
        if examples is None:
            log.info("Attacking %s broken images again, to save their examples", f"{len(wanted):,}")
            self.victim.progress.set_description_str(f"Broken images among {start + 1:,} to {chunk.rows.stop:,}", False)
            again = replace(self.protocol, threat=self.protocol.threat.of(index), curve=())
            _, examples = measure(self.victim, again, images, labels, [row.id for row in wanted.values()], 0)
        else:
            examples = examples[index - start]
        self._pngs.add(make_pngs(self.victim, self.protocol, wanted, images, labels, examples, self.classes.names))


def _is_shipped(suite: Suite) -> bool:
    """Its name cannot tell, as a changed copy keeps it."""
    with suppress(InputError):
        return read_suite(suite.name) == suite
    return False


def _pictured(victim: Victim, images: Tensor, examples: Tensor, rows: list[Row], names: Sequence[str]) -> Examples:
    """The first few images, preferring those that the model gets right."""
    shown = sorted(range(len(rows)), key=lambda position: rows[position].clean < 0.5)[:PICTURED_IMAGES]
    model, pair = victim.model, (images[shown].to(victim.model_device), examples[shown].to(victim.model_device))
    maps = [attention_map(model, each).cpu().numpy() if has_attention_map(model) else np.empty(0) for each in pair]
    clean, adversarial = (each.permute(0, 2, 3, 1).cpu().numpy() for each in pair)
    names = names or list(map(str, range(victim.classes)))
    labels, predictions = np.array([(names[rows[at].label], names[rows[at].prediction]) for at in shown]).T
    return Examples(clean, adversarial, labels, predictions, *maps)
