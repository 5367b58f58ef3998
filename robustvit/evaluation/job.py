"""Evaluating a model on a data set into a folder, one chunk at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustvit.attacks.randomness import seeded
from robustvit.data.catalogue import open_test_set
from robustvit.data.images import FileImages
from robustvit.data.known import known_set
from robustvit.evaluation.api import examine, library_versions, pass_meter
from robustvit.evaluation.choices import DataChoice, ModelChoice, open_model
from robustvit.evaluation.cost import Estimated, evaluation_seconds
from robustvit.evaluation.crops import Crop, read_cropped
from robustvit.evaluation.identity import behaviour, hash_images, in_terms_of
from robustvit.evaluation.image_sets import ImageSets, NamedSet, is_shifted_folder, match_classes
from robustvit.evaluation.loan import borrowed
from robustvit.evaluation.measure import Protocol, chunks, measure
from robustvit.evaluation.suites import read_suite
from robustvit.evaluation.victim import Victim, choose_device
from robustvit.models.attention_maps import attention_map, has_attention_map
from robustvit.models.classifier import Classifier
from robustvit.results.pictures import Examples, save_curve, save_examples
from robustvit.results.report import Report, summarise
from robustvit.results.rows import Row
from robustvit.results.store import Store, claimed, read_report, read_request
from robustvit.specs.budget import spell_cost
from robustvit.specs.data import STAND_INS
from robustvit.specs.errors import require_range
from robustvit.specs.files import fresh_folder
from robustvit.specs.fraction import Fraction

log = logging.getLogger(__name__)
PICTURED_IMAGES = 8
# Fewer are done about as soon as they are probed.
FEWEST_ESTIMATED_IMAGES = 50
EARLIER_CROP = (
    "This evaluation was begun with a crop of 0.875 and a bilinear filter, and keeps them. "
    "For the crop that the weights were published with, give another --out."
)


def evaluate_into(
    checkpoint: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: ModelChoice = ModelChoice(),  # noqa: B008 (frozen)
    data: DataChoice = DataChoice(),  # noqa: B008
    suite: str = "adaptive",
    eps: Fraction | None = None,
    norm: str | None = None,
    samples: int | None = None,
    reit: dict[str, Any] | None = {},  # noqa: B006 (never changed, and None means off)
    attack_resolution: int | None = None,
    curve: Sequence[Fraction] = (),
    shifted_root: str | None = None,
    seed: int = 0,
    repeats: int = 1,
    batch_size: int = 128,
    device: str | None = None,
    dry_run: bool = False,
) -> Report:
    """Measure a model's accuracy under attack, noise or shift, and write report.json.

    Args:
        checkpoint: A checkpoint, or the folder of a run.
        out: Where results go. The same request resumes an interrupted evaluation there. Default: a fresh folder.
        suite: adaptive, quick, autoattack, reit, lightweight, corruptions, shift, or a suite's YAML file.
        eps: The attacker's budget on [0, 1] pixels. Default: the checkpoint's, else 8/255 for L-inf.
        norm: linf or l2. Default: the checkpoint's, else linf.
        samples: How many test images, with the classes taking turns. Default: all.
        reit: Changes to ReiT's settings, such as --reit.pair=false. null switches ReiT off.
        attack_resolution: Side of the images that the attacker works on. Default: the checkpoint's, else native.
        curve: More values of eps to run the suite at, such as [2/255,4/255].
        shifted_root: For suites corruptions and shift, where their sets lie. Default: in or beside data.root.
        seed: Seeds the sample, the attacks and a random model.
        repeats: How often each attack runs.
        batch_size: Images in one pass.
        device: cpu, cuda, cuda:N or mps. Default: an NVIDIA GPU if there is one.
    """
    require_range("samples", samples, 1)
    require_range("attack_resolution", attack_resolution, 1, 4096)
    plan, place = read_suite(suite), choose_device(device)
    opened = open_model(checkpoint, model, reit)
    network = opened.model.spec if isinstance(opened.model, Classifier) else None
    model_names = opened.class_names

    spec, split = opened.data(data)
    root = shifted_root or spec.root
    if not plan.attacks and data.root and is_shifted_folder(Path(data.root)):
        # The clean set is then the checkpoint's, or lies beside that folder.
        spec = opened.data(replace(data, root=None if checkpoint else str(Path(data.root).absolute().parent)))[0]
    test = open_test_set(spec, split)
    size = test.images.side or (network.image_size if network else test.native_size)
    threat = opened.threat(norm, eps, attack_resolution, size)
    size = threat.resolution or size
    protocol = Protocol(plan, threat, seed, repeats, batch_size, tuple(map(float, curve)))
    sets = ImageSets(plan.images, known_set(spec.name), test, Path(root) if root else None, samples, seed)
    sets.warnings += test.warnings
    if spec.is_generated:
        sets.warnings.append(STAND_INS)

    earlier = read_request(Path(out).expanduser()) if out else {}
    crop = Crop.published(model.name) if model.name and not opened.checkpoint and not test.images.side else None
    if crop and earlier and "crop" not in earlier:
        # Chunks that were cropped in two ways would add up to the figure of neither.
        crop = None
        sets.warnings.append(EARLIER_CROP)

    with borrowed(opened.model, place) as loan, pass_meter() as meter:
        first = read_cropped(test.images, range(min(PICTURED_IMAGES, len(test.images))), size, crop)
        victim = examine(loan, first, protocol, meter)
        examination = victim.passes
        hashes = hash_images(_checked(sets, model_names, victim.outputs))
        total = hashes.count
        source = opened.source | {"data": spec.name, "root": spec.root, "crop": crop and asdict(crop)}
        source |= {"images_sha256": hashes.content, "sample_sha256": hashes.sample}
        request: dict[str, Any] = {"model": [source[key] for key in ("model", "weights_sha256", "reit")]}
        request |= {"images": hashes.sample, "suite": plan.model_dump(), "threat": asdict(threat)}
        request |= {"seed": seed, "repeats": repeats, "curve": protocol.curve}
        request |= {"pixels": hashes.content, "crop": source["crop"]} | behaviour(victim)

        left = total - (Store(Path(str(out)).expanduser()).images_done(total) if earlier else 0)
        if dry_run or left >= FEWEST_ESTIMATED_IMAGES:
            estimate = _estimate(victim, protocol, sets, model_names, crop, left)
            if dry_run:
                raise Estimated(estimate)
            log.info(estimate)

        folder = Path(out).expanduser() if out else fresh_folder("evaluate")
        with claimed(folder, in_terms_of(earlier, request)) as store:
            against = f" against {threat}" if plan.attacks else ""
            log.info("Suite %s on %s images%s, into %s", plan.name, f"{total:,}", against, folder)
            if store.finished:
                report = read_report(folder)
                report.warnings += [warning for warning in sets.warnings if warning not in report.warnings]
                return report
            _measure_sets(store, victim, protocol, sets, model_names, crop, total)
            report = summarise(store.parts(), plan.name, plan.version, threat if plan.attacks else None, seed)
            report.passes += examination
            report.warnings = sets.warnings + report.warnings
            report.summary = sets.summary({name: each["error"] for name, each in report.sets.items()})
            report.source = source | {"resolution": size, "batch_size": batch_size, "device": str(place)}
            report.versions = library_versions()
            if report.curve:
                save_curve(folder, report)
            store.finish(report)
    return report


def _checked(sets: ImageSets, model_names: Sequence[str] | None, outputs: int) -> Iterator[NamedSet]:
    """Refuse bad files and classes before the long work."""
    for found in sets:
        match_classes(found, model_names, outputs)
        if isinstance(found.images, FileImages) and found.name != "clean":
            found.images.check()
        yield found


def _estimate(
    victim: Victim, protocol: Protocol, sets: ImageSets, names: Sequence[str] | None, crop: Crop | None, left: int
) -> str:
    found, size = next(iter(sets)), protocol.threat.resolution
    assert size is not None
    rows, classes = range(min(len(found.images), protocol.batch_size)), match_classes(found, names, victim.outputs)
    victim.keep = classes.keep
    labels = torch.from_numpy(classes.positions[found.images.labels[rows]])
    seconds = evaluation_seconds(victim, protocol, read_cropped(found.images, rows, size, crop), labels, left)
    return spell_cost(seconds, "score fewer images with --samples, or take a first look with --suite quick")


def _measure_sets(
    store: Store,
    victim: Victim,
    protocol: Protocol,
    sets: ImageSets,
    model_names: Sequence[str] | None,
    crop: Crop | None,
    total: int,
) -> None:
    size, numbers, done = protocol.threat.resolution, count(), 0
    assert size is not None
    for found in sets:
        classes = match_classes(found, model_names, victim.outputs)
        victim.keep = classes.keep
        for chunk, number in zip(chunks(len(found.images), 3 * size * size), numbers, strict=False):
            done += len(chunk)
            if store.has_part(number):
                continue
            victim.meter.set_description_str(
                f"Images {done - len(chunk) + 1:,} to {done:,} of {total:,}", refresh=False
            )
            images = read_cropped(found.images, chunk, size, crop)
            labels = torch.from_numpy(classes.positions[found.images.labels[chunk]])
            part, worst = measure(victim, protocol, images, labels, [found.images.ids[row] for row in chunk], number)
            for row in part.rows:
                row.set = found.name
            if number == 0 and protocol.suite.attacks:
                with seeded(protocol.seed):
                    examples = _examples(victim, images, worst, part.rows, classes.names)
                save_examples(store.folder, examples, f"Suite {protocol.suite.name}, {protocol.threat}")
            store.save_part(number, part)
            del images, worst  # Or they would stay in memory all through the next chunk.


def _examples(victim: Victim, images: Tensor, worst: Tensor, rows: list[Row], names: Sequence[str]) -> Examples:
    """The first few images, preferring those that the model gets right."""
    shown = sorted(range(len(rows)), key=lambda position: rows[position].clean < 0.5)[:PICTURED_IMAGES]
    model, device = victim.model, victim.runner.loan.device
    pair = images[shown].to(device), worst[shown].to(device)
    maps = [attention_map(model, each).cpu().numpy() if has_attention_map(model) else np.empty(0) for each in pair]
    clean, adversarial = (each.permute(0, 2, 3, 1).cpu().numpy() for each in pair)
    labels, predictions = np.array([(names[rows[at].label], names[rows[at].prediction]) for at in shown]).T
    return Examples(clean, adversarial, labels, predictions, *maps)
