"""The job that runs a suite."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.attacks.rounding import rounded
from robustvit.attacks.spatial import POSES, posed, worst_pose
from robustvit.attacks.transfer import CANDIDATES
from robustvit.data import generated
from robustvit.errors import InputError
from robustvit.evaluation import leaderboard
from robustvit.evaluation.adversary import Adversary
from robustvit.evaluation.cost import USUAL_STANDING, evaluation_seconds
from robustvit.evaluation.decisions import aimed, measure_decision, one_label
from robustvit.evaluation.identity import weights_hash
from robustvit.evaluation.image_sets import POSED, ImageSets, NamedSet
from robustvit.evaluation.job import Chunk, Job, examined, first_images
from robustvit.evaluation.measure import QUERIED_IMAGES, chunks
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.oracle import Oracle
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.querying import RESERVED_QUERIES
from robustvit.evaluation.saving import make_pngs, require_savable, unsaved
from robustvit.evaluation.suites import Cascade, Suite, read_suite
from robustvit.evaluation.twins import add_twins
from robustvit.evaluation.victim import Victim
from robustvit.models.attention_maps import attention_map, has_attention_map
from robustvit.models.service import Service
from robustvit.results.adversarial import PngFolder, claimed_pngs
from robustvit.results.chunks import ChunkStore
from robustvit.results.pictures import Examples, save_corruptions, save_curve, save_examples
from robustvit.results.report import Report
from robustvit.results.rows import Part, Row
from robustvit.results.store import Store, read_report, read_rows
from robustvit.results.summary import class_key, summarise
from robustvit.seeding import seeded

log = logging.getLogger(__name__)
PICTURED_IMAGES = 8
# Generated corruptions read the same images again and again, so this many chunks of them are kept.
KEPT_CHUNKS = 8


@contextmanager
def evaluation_of(
    opened: OpenedModel,
    sets: ImageSets,
    command: str,
    protocol: Protocol,
    adversary: Adversary,
    device: torch.device,
    pngs: Path | None,
) -> Iterator["Evaluation"]:
    """All that can be refused without the model is refused before its first call."""
    multi_label = sets.clean.images.multi_label
    adversary.require_served(protocol, multi_label)
    if pngs:
        require_savable(protocol, sets.shape[0], multi_label)
    if protocol.access:
        log.warning(most_queries(protocol, sets))
    with examined(opened.model, sets, device, protocol.batch_size, protocol.access) as victim:
        job = Evaluation(victim, opened, sets, command, protocol, adversary, pngs)
        with adversary.ensemble(victim, sets, job.classes.names) as surrogate:
            if surrogate:
                job.take_surrogate(surrogate)
            yield job


def most_queries(protocol: Protocol, sets: ImageSets) -> str:
    """What a job that can only ask the model may spend, as a sentence."""
    each = protocol.max_queries or RESERVED_QUERIES + len(sets.generated) + (len(POSES) if sets.generated else 0)
    if protocol.access == "transfer" and protocol.suite.attacks:
        each = min(each, RESERVED_QUERIES + CANDIDATES)
    images = sum(len(found.images) for found in sets if found.name not in sets.generated)
    return f"The model will be sent at most {each * images:,} images: {each:,} for each of {images:,}."


class Evaluation(Job[Part, Report]):
    """A protocol, ready to be run.

    Args:
        pngs: A folder for the broken images' examples.

    Attributes:
        examples: A tensor to put each image's example in. It is dropped if some were made in an earlier call.
        seconds: What the attacks, their checks and the judge have taken in this call.
    """

    store_type = Store
    shorter = "score fewer images with --samples, or take a first look with --suite quick"

    def __init__(
        self,
        victim: Victim,
        opened: OpenedModel,
        sets: ImageSets,
        command: str,
        protocol: Protocol,
        adversary: Adversary,
        pngs: Path | None,
    ) -> None:
        protocol.require_measurable(victim)
        if protocol.suite.images == "robustbench":
            leaderboard.require_eligible(victim.random, protocol.threat, sets.known.name)
        if any(isinstance(each, Cascade) for each in protocol.suite.attacks):
            add_twins(victim, first_images(sets), protocol.precision)
        super().__init__(victim, opened, sets, command)
        test, threat = sets.clean, protocol.threat
        if test.images.from_python and (unscored := test.left_out + len(test.of_target or ())):
            # A mask for each image covers those that are left out too.
            threat = threat.fitted((len(test.images) + unscored, *sets.shape)).of(torch.from_numpy(test.kept))
        protocol = replace(protocol, threat=threat.fitted((len(test.images), *sets.shape)))
        self.protocol, self.adversary = adversary.aim(protocol, sets, self.classes, victim.classes), adversary
        self._read_clean = lru_cache(KEPT_CHUNKS)(lambda rows: self._read(self.clean, rows))
        self.examples: Tensor | None = None
        self.seconds = 0.0
        self._png_folder = pngs
        self._pngs: PngFolder | None = None
        self._is_shipped: bool | None = _is_shipped(protocol.suite)

    def take_surrogate(self, surrogate: Model) -> None:
        self.protocol = replace(self.protocol, surrogate=surrogate)
        is_by_order = not all(each.card.classes for each in self.adversary.surrogates)
        if is_by_order and len(self.clean.class_names) == self.victim.outputs and not self.victim.multi_label:
            try:
                self.check_order(surrogate)
            except InputError as error:
                raise InputError(f"as for the surrogate, {error}") from error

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
        if folder and isinstance(self.opened.model, Service) and (store := Store(folder)).finished:
            store.require_same(self._request(store))
            raise InputError(f"{folder} is finished, and the model may have changed unseen since: give another --out")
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
        return {"suite": protocol.suite.model_dump()} | settings | {"attacker": self._attacker()}

    def _attacker(self) -> dict[str, Any]:
        """What is unlike the usual evaluation, which is all that earlier releases knew."""
        protocol = self.protocol
        settings = {
            "access": protocol.access,
            "max_queries": protocol.max_queries,
            "target": protocol.target,
            "surrogates": [weights_hash(each.model) for each in self.adversary.surrogates] or None,
            "thresholds": self.opened.thresholds or None,
            "generated": generated.VERSION if self.sets.generated else None,
        }
        return {key: value for key, value in settings.items() if value is not None}

    def _request(self, store: ChunkStore[Part]) -> dict[str, Any]:
        request = super()._request(store)
        # A suite that was stored before a setting existed is the same as one with that setting's default.
        with suppress(KeyError, ValueError):
            if store.started and Suite.model_validate(store.request["suite"]) == self.protocol.suite:
                del request["suite"]
        return request

    def _seconds(self, images: int) -> float:
        if isinstance(self.victim, Oracle):
            return self.victim.seconds * images * USUAL_STANDING * (self.protocol.max_queries or 1)
        pixels, labels = self._read(self.clean, range(min(len(self.clean.images), self.protocol.batch_size)))
        if self.victim.multi_label:
            # Each label costs about the same.
            view = partial(one_label, label=0)
            seconds = evaluation_seconds(self.victim.viewed(view), self.protocol, pixels, labels[:, 0], images)
            return seconds * labels.shape[1] if self.protocol.suite.attacks else seconds
        if self.sets.generated:
            images += round(images / (1 + len(self.sets.generated)) * USUAL_STANDING * len(POSES))
        return evaluation_seconds(*aimed(self.victim, self.protocol, pixels, labels), images)

    def _split(self, images: int) -> list[range]:
        return chunks(images, prod(self.sets.shape), QUERIED_IMAGES if self.protocol.suite.has_queries else None)

    def _read(self, found: NamedSet, rows: range) -> tuple[Tensor, Tensor]:
        images, labels = super()._read(found, rows)
        # A resampled image would reach the model with 8 bits, and is attacked from there.
        return rounded(images) if isinstance(self.victim, Oracle) else images, labels

    def _generated(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        images, labels = self._read_clean(chunk.rows)
        self.victim.progress.stage(chunk.found.name)
        with seeded(self.protocol.seed_of(chunk.number) ^ 1):
            if chunk.found.name == POSED:
                images, labels = images.to(self.victim.device), labels.to(self.victim.device)
                return worst_pose(self.victim, images, labels, stop_early=not self.victim.random), labels.cpu()
            name, _, severity = chunk.found.name.partition("/")
            return generated.corrupted(images.cpu(), name, int(severity)), labels

    def _measure(self, chunk: Chunk, folder: Path | None) -> Part:
        (found, rows, number), passes = chunk, self.victim.passes
        images, labels = self._generated(chunk) if found.name in self.sets.generated else self._read(found, rows)
        protocol = replace(self.protocol, threat=self.protocol.threat.of(slice(rows.start, rows.stop)))
        ids = found.images.ids[rows.start : rows.stop]
        started = time.perf_counter()
        part, examples = measure_decision(self.victim, protocol, images, labels, ids, number)
        self.seconds += time.perf_counter() - started
        part.passes = self.victim.passes - passes
        for row in part.rows:
            row.set = found.name
        if self.examples is not None:
            self.examples[rows.start : rows.stop] = examples
        if folder and number == 0 and protocol.suite.attacks and not self.victim.multi_label:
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
        protocol, names = self.protocol, self.classes.names
        suite, threat = protocol.suite, protocol.threat if protocol.suite.attacks else None
        attacker: dict[str, Any] = {"access": protocol.access, "max_queries": protocol.max_queries}
        attacker["target"] = None if protocol.target is None else class_key(names, protocol.target)
        attacker["surrogates"] = [each.name for each in self.adversary.surrogates]
        report = summarise(parts, suite.name, suite.version, threat, protocol.seed, names, **attacker)
        report.summary = self.sets.summary({name: each["error"] for name, each in report.sets.items()})
        report.suite_shipped = self._is_shipped
        return report

    def _finish(self, store: ChunkStore[Part], result: Report) -> None:
        if result.curve:
            save_curve(store.folder, result)
        if self.protocol.suite.images == "robustbench":
            leaderboard.write_entry(store.folder, result, self.sets.known.name)
        if self.sets.generated:
            save_corruptions(store.folder, result, self._corrupted_pictures())
        store.finish(result)

    def _corrupted_pictures(self) -> dict[str, np.ndarray]:
        image = self._read(self.clean, range(1))[0].cpu()
        with seeded(self.protocol.seed):
            sets = (each.split("/") for each in self.sets.generated if each != POSED)
            made = {f"{name}/{severity}": generated.corrupted(image, name, int(severity)) for name, severity in sets}
        pictures = {"clean": image, **made, POSED: posed(image, *POSES[0])}
        return {name: each[0].permute(1, 2, 0).numpy() for name, each in pictures.items()}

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
        if examples is None and isinstance(self.victim, Oracle):
            raise InputError("saving the examples of earlier queries would ask them all again: give another --out")
        if examples is None:
            log.info("Attacking %s broken images again, to save their examples", f"{len(wanted):,}")
            self.victim.progress.set_description_str(f"Broken images among {start + 1:,} to {chunk.rows.stop:,}", False)
            again = replace(self.protocol, threat=self.protocol.threat.of(index), curve=())
            _, examples = measure_decision(self.victim, again, images, labels, [row.id for row in wanted.values()], 0)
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
    has_maps = has_attention_map(model) and not isinstance(victim, Oracle)
    maps = [attention_map(model, each).cpu().numpy() if has_maps else np.empty(0) for each in pair]
    clean, adversarial = (each.permute(0, 2, 3, 1).cpu().numpy() for each in pair)
    names = names or list(map(str, range(victim.classes)))
    labels, predictions = np.array([(names[rows[at].label], names[rows[at].prediction]) for at in shown]).T
    return Examples(clean, adversarial, labels, predictions, *maps)
