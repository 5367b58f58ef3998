"""Evaluating and certifying any model on any data, from Python."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.data.eval_sets import open_python_test_set
from robustvit.data.known import name_and_root
from robustvit.data.spec import FROM_PYTHON, DataSpec
from robustvit.errors import InputError
from robustvit.evaluation.adversary import Adversary
from robustvit.evaluation.attacking import evaluation_of
from robustvit.evaluation.certification import Certification
from robustvit.evaluation.choices import DataChoice
from robustvit.evaluation.classes import Classes
from robustvit.evaluation.decisions import aimed
from robustvit.evaluation.examples import strengthen
from robustvit.evaluation.identity import weights_hash
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import examined
from robustvit.evaluation.leaderboard import leaderboard_eps
from robustvit.evaluation.measure import chunks
from robustvit.evaluation.opened_model import OpenedModel, identify
from robustvit.evaluation.protocol import Precision, Protocol, queries_for, suite_for
from robustvit.evaluation.smoothing import Smoothing
from robustvit.evaluation.victim import choose_device
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.own import as_module, require_module
from robustvit.models.service import Service
from robustvit.results.adversarial import png_folder
from robustvit.results.certificate import Certificate, CertificateStore
from robustvit.results.report import Access, Report
from robustvit.results.store import Store
from robustvit.seeding import seeded
from robustvit.threats import Threat, named_threat
from robustvit.threats.fraction import Fraction

log = logging.getLogger(__name__)
# Of a Dataset's examples, at most this many numbers (1 GiB) are kept in memory.
MOST_KEPT_VALUES = 2**28


def evaluate(
    model: Callable[[Tensor], Any] | str,
    images: Any,
    labels: Any = None,
    eps: float | None = None,
    suite: str = "adaptive",
    seed: int = 0,
    *,
    threat: Threat | None = None,
    norm: str | None = None,
    batch_size: int = 128,
    device: str | torch.device | None = None,
    out: str | Path | None = None,
    save_adversarial: str | Path | None = None,
    access: Access | None = None,
    max_queries: int | None = None,
    surrogate: nn.Module | Sequence[nn.Module] = (),
    target: str | int | None = None,
    precision: Precision = "auto",
) -> Report:
    """Measure how `model` stands up to attack. The model and all random state come back as they were.

    Images that the model's card says it was trained or validated on are left out.

    Args:
        model: Maps images in [0, 1] to logits. `robustvit.wrap` puts a normalisation inside, and names the classes.
            With an `access`, any function from such images to class indices, names or scores, or a server's URL.
        images: (N, C, H, W) floats in [0, 1]. Or, with no `labels`, a Dataset or DataLoader of (image, label), a pair
            of tensors, a path, or a known set's name.
        labels: (N,) class indices, or (N, labels) of 0 and 1 where each image has many. For a function, also names.
        eps: With `norm`, another way to give `threat`.
        suite: adaptive, quick, distance, autoattack, corruptions, reit, lightweight, or a suite's YAML file.
        seed: Seeds the attacks and a random model.
        threat: What the attacker may do, such as L2(0.5). Default: Linf(8 / 255).
        norm: linf, the default, l2, l1 or patch.
        batch_size: Images in one pass.
        device: Where to run. Default: the model's GPU if it is on one, else the CPU.
        out: A folder for the results. The same call resumes an interrupted evaluation there. Default: none.
        save_adversarial: A folder for a PNG of each broken image, which fools the model when read back.
        access: For an attacker who can only ask the model: "scores" or "labels" for what they see, or "transfer" if
            they only send what they made on the surrogate. Default: they have the model itself.
        max_queries: With an access, the most images to send for each of `images`, all checks included. Default: 2,000.
        surrogate: Another model with the same classes, or several, to make examples on too.
        target: A class's name or label. An image is then broken only if it is taken for this class.
        precision: "fp32" or "bf16" for the search of suite adaptive. "auto" is bf16 on a GPU. The judge works in fp32.

    >>> from robustvit import Linf
    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1, bias=True))
    >>> _ = nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)  # class 1 if the mean is above 0.5
    >>> images = torch.tensor([0.3, 0.49, 0.51, 0.7]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    >>> report = evaluate(model, images, torch.tensor([0, 0, 1, 1]), threat=Linf(8 / 255))
    >>> report.clean_accuracy, report.robust_accuracy
    (1.0, 0.5)
    """
    model = as_module(model)
    place, attacks = _device_for(model, device), suite_for(suite, access)
    if attacks.images == "robustbench" and isinstance(images, str) and threat is None and eps is None:
        eps = leaderboard_eps(name_and_root(images)[0], norm)
    threat = _one_threat(threat, attacks.default_eps(norm) if threat is None and eps is None else eps, norm)
    if attacks.images == "shift":
        raise InputError(f"suite {suite} reads its images from folders: run it with `robustvit evaluate`")
    adversary = Adversary(target, _surrogates(surrogate))
    unusual = {"access": access, "max_queries": max_queries, "target": target}
    unusual["precision"] = None if precision == "auto" else precision
    more = "".join(f", {key}={value!r}" for key, value in unusual.items() if value is not None)
    more += ", surrogate=..." if adversary.surrogates else ""
    call = f"robustvit.evaluate({_in_words(model, images, labels)}, {threat=}, {suite=}, {seed=}, {batch_size=}{more})"

    folder, pngs = None if out is None else Path(out).expanduser(), png_folder(save_adversarial)
    opened, earlier = identify(model, folder), Store.begun_with(folder)
    sets = _open_images(opened, images, labels, threat.resolution, seed, attacks.images, adversary)
    sets.continue_from(earlier, opened.card.classes)
    threat, queries = replace(threat, resolution=sets.side), queries_for(attacks, access, max_queries)
    protocol = Protocol(
        attacks, threat, seed, batch_size=batch_size, access=access, max_queries=queries, precision=precision
    )
    shape = len(sets.clean.images), *sets.shape
    with evaluation_of(opened, sets, call, protocol, adversary, place, pngs) as job:
        job.continue_from(earlier)
        if (
            attacks.attacks
            and sets.clean.images.from_python
            and (labels is not None or prod(shape) <= MOST_KEPT_VALUES)
        ):
            job.examples = sets.read(sets.clean.images, [0]).new_empty(shape)
        report = job.run(folder)
    if report.distances is not None:
        report.distances = torch.tensor(report.distances)
    if job.examples is not None:
        made_with = model, weights_hash(model), place
        report.make_adversarial = partial(_strengthened, job.examples, *made_with, sets, job.protocol, job.classes)
    _tell(report)
    return report


def certify(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    sigma: float = 0.25,
    draws: int = 1000,
    *,
    attack: bool = True,
    seed: int = 0,
    batch_size: int = 128,
    device: str | torch.device | None = None,
    out: str | Path | None = None,
) -> Certificate:
    """Prove L2 radii for `model` smoothed by Gaussian noise. The model and all random state come back as they were.

    The other arguments are as `evaluate` takes them.

    Args:
        sigma: The noise's deviation, on [0, 1] pixels. Best is the one that the model was trained under.
        draws: For each image. 1,000 can prove up to 2.46 sigma, and 100,000 up to 3.81 sigma.
        attack: Whether to attack the smoothed model too, which bounds its accuracy from above.
        out: A folder for the results. The same call resumes an interrupted certification there. Default: none.

    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1))
    >>> _ = nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)  # class 1 if the mean is above 0.5
    >>> images = torch.tensor([0.1, 0.5, 0.9]).view(3, 1, 1, 1).expand(3, 1, 2, 2)  # 0.8, 0 and 0.8 from the boundary
    >>> certify(model, images, torch.tensor([0, 0, 0]), sigma=0.1).radii
    tensor([0.2463, 0.0000, 0.0000])
    """
    require_module(model)
    place, smoothing = _device_for(model, device), Smoothing(float(Fraction(sigma)), draws, attack)
    given = _in_words(model, images, labels)
    call = f"robustvit.certify({given}, {sigma=}, {draws=}, {attack=}, {seed=}, {batch_size=})"

    folder = None if out is None else Path(out).expanduser()
    opened = identify(model, folder)
    sets = _open_images(opened, images, labels, None, seed)
    sets.continue_from(CertificateStore.begun_with(folder), opened.card.classes)
    with examined(model, sets, place, batch_size) as victim:
        certificate = Certification(victim, opened, sets, call, smoothing).run(folder)
    _tell(certificate)
    return certificate


def _device_for(model: nn.Module, device: str | torch.device | None) -> torch.device:
    tensors = chain(model.parameters(), model.buffers())
    return choose_device(device or next((each.device for each in tensors if each.is_cuda or each.is_mps), "cpu"))


def _surrogates(given: Any) -> list[OpenedModel]:
    models = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if stray := [each for each in models if not isinstance(each, nn.Module) or isinstance(each, Service)]:
        raise InputError(f"a surrogate must be a torch.nn.Module, not a {type(stray[0]).__name__}")
    return [identify(each, None) for each in models]


def _one_threat(threat: Threat | None, eps: float | None, norm: str | None) -> Threat:
    if isinstance(eps, Threat):
        raise InputError(f"eps is a number: give threat={eps!r}")
    if threat is None:
        return named_threat(norm or "linf", eps)
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be one such as robustvit.Linf(8 / 255), not {threat!r}")
    if eps not in (None, threat.eps) or norm not in (None, threat.norm):
        raise InputError(f"threat={threat!r} conflicts with eps= or norm=: give the threat alone")
    return threat


def _in_words(*arguments: Any) -> str:
    return ", ".join(
        repr(os.fspath(each)) if isinstance(each, str | os.PathLike) else f"{type(each).__name__}(...)"
        for each in arguments
        if each is not None
    )


def _open_images(
    opened: OpenedModel,
    images: Any,
    labels: Any,
    side: int | None,
    seed: int,
    kind: str = "test",
    adversary: Adversary = Adversary(),  # noqa: B008 (frozen)
) -> ImageSets:
    """Only files are resized to `side`."""
    if isinstance(images, str | os.PathLike):
        if labels is not None:
            raise InputError("a path's images are labelled by their folders: leave the labels out")
        spec = opened.data(DataChoice(*name_and_root(images)))
        test = adversary.without_target(opened.test_set(spec), opened.card.classes)
        framing, root = opened.framing(side or opened.usual_side(test)), Path(spec.root) if spec.root else None
        return ImageSets(spec, test, framing, seed, kind=kind, root=root, may_generate=True)
    test = open_python_test_set(images, labels, opened.card.seen, takes_names=isinstance(opened.model, Service))
    test = adversary.without_target(test, opened.card.classes)
    sets = ImageSets(DataSpec(FROM_PYTHON), test, Preprocess(), seed, kind=kind, may_generate=True)
    if side not in (None, sets.side):
        raise InputError(
            f"the threat's resolution is {side}, and the images are {sets.shape}: resize them, or leave it out"
        )
    return sets


def _tell(result: Report | Certificate) -> None:
    for assumption in result.assumptions:
        log.info("Assumed: %s", assumption)
    if result.left_out:
        log.warning("%s images were left out, as the model has seen them or their copies.", f"{result.left_out:,}")
    for reason in result.inconclusive:
        log.warning("Inconclusive: %s", reason)


def _strengthened(
    examples: Tensor,
    model: nn.Module,
    weights: str,
    device: torch.device,
    sets: ImageSets,
    protocol: Protocol,
    classes: Classes,
) -> Tensor:
    """This costs about as much as the evaluation and changes no figure, so it waits until it is asked for."""
    if protocol.suite.distance or protocol.access or sets.clean.images.multi_label:
        return examples
    if weights_hash(model) != weights:
        log.warning("The weights have changed since the evaluation, so its examples are the first ones that it found.")
        return examples
    images, labels = sets.clean.images, torch.from_numpy(classes.positions[sets.clean.images.labels])
    with examined(model, sets, device, protocol.batch_size) as victim, seeded(protocol.seed):
        victim.keep, made = classes.keep, []
        for rows in chunks(len(images), prod(sets.shape)):
            part = slice(rows.start, rows.stop)
            victim.progress.chunk(rows.start, len(rows), len(images))
            attacked, _, clean, truth = aimed(victim, protocol, sets.read(images, rows), labels[part])
            strong = strengthen(attacked, protocol.threat.of(part), clean, truth, examples[part])
            made.append(strong.to(examples.device))
    return torch.cat(made)
