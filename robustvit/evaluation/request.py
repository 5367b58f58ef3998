"""From a request, as the command line makes it, to its job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustvit.errors import InputError
from robustvit.evaluation.adversary import Adversary
from robustvit.evaluation.attacking import Evaluation, evaluation_of, most_queries
from robustvit.evaluation.certification import Certification
from robustvit.evaluation.choices import CertificationRequest, EvaluationRequest, Request
from robustvit.evaluation.image_sets import ImageSets, is_shifted_folder
from robustvit.evaluation.job import examined
from robustvit.evaluation.leaderboard import leaderboard_eps
from robustvit.evaluation.opened_model import OpenedModel, open_model, open_surrogate
from robustvit.evaluation.protocol import Protocol, queries_for, suite_for
from robustvit.evaluation.smoothing import Smoothing
from robustvit.evaluation.victim import choose_device
from robustvit.files import fresh_folder
from robustvit.results.adversarial import png_folder
from robustvit.results.certificate import CertificateStore
from robustvit.results.report import Report
from robustvit.results.store import Store

log = logging.getLogger(__name__)
# Fewer are done about as soon as they are timed, unless the model took this long to examine.
FEWEST_ESTIMATED_IMAGES, SLOW_SECONDS = 50, 10


def evaluate_into(checkpoint: str | Path | None = None, out: str | Path | None = None, **flags: Any) -> Report:
    """Run the evaluation that these fields of an `EvaluationRequest` describe."""
    return run_evaluation(EvaluationRequest(checkpoint, out, **flags))


def run_evaluation(request: EvaluationRequest) -> Report:
    with evaluation_for(request) as job:
        is_slow = job.victim.progress.format_dict["elapsed"] > SLOW_SECONDS
        if job.images_left(request.folder) >= (1 if is_slow else FEWEST_ESTIMATED_IMAGES):
            log.info(job.estimate(request.folder))
        return job.run(request.folder or fresh_folder(request.verb))


def dry_run(request: EvaluationRequest) -> str:
    """What the request would cost. A model that can only be asked is sent no image."""
    if request.access:
        _, sets, protocol, _ = _planned(request)
        return most_queries(protocol, sets)
    with evaluation_for(request) as job:
        return job.estimate(request.folder)


@contextmanager
def evaluation_for(request: EvaluationRequest) -> Iterator[Evaluation]:
    device, pngs = choose_device(request.device), png_folder(request.save_adversarial)
    opened, sets, protocol, adversary = _planned(request)
    with evaluation_of(opened, sets, request.command, protocol, adversary, device, pngs) as job:
        job.continue_from(Store.begun_with(request.folder))
        yield job


def _planned(request: EvaluationRequest) -> tuple[OpenedModel, ImageSets, Protocol, Adversary]:
    norm, eps, suite = request.of_threat("norm"), request.of_threat("eps"), suite_for(request.suite, request.access)
    opened = open_model(request.checkpoint, request.model, request.reit, request.data)
    classes = list(opened.card.classes) or None
    adversary = Adversary(request.target, [open_surrogate(each, classes, request.data) for each in request.surrogate])
    sets = _image_sets(request, opened, suite.images, request.shifted_root, adversary)
    sets.continue_from(Store.begun_with(request.folder), opened.card.classes)
    if suite.images == "robustbench":
        norm = norm or "linf"
        eps = leaderboard_eps(sets.spec.name, norm) if eps is None else eps
    if eps is None and not (opened.checkpoint and opened.checkpoint.threat.norm == norm):
        eps = suite.default_eps(norm)
    threat = opened.threat(
        norm, eps=eps, resolution=sets.side, mask=request.threat.mask, members=request.threat.members
    )
    curve, queries = tuple(map(float, request.curve)), queries_for(suite, request.access, request.max_queries)
    protocol = Protocol(
        suite, threat, request.seed, request.repeats, request.batch_size, curve, request.access, queries
    )
    return opened, sets, replace(protocol, precision=request.precision), adversary


@contextmanager
def certification_for(request: CertificationRequest) -> Iterator[Certification]:
    device = choose_device(request.device)
    opened = open_model(request.checkpoint, request.model, request.reit, request.data)
    sigma = _trained_sigma(opened) if request.sigma is None else float(request.sigma)
    smoothing, sets = Smoothing(sigma, request.draws, request.attack), _image_sets(request, opened)
    sets.continue_from(CertificateStore.begun_with(request.folder), opened.card.classes)
    with examined(opened.model, sets, device, request.batch_size) as victim:
        yield Certification(victim, opened, sets, request.command, smoothing)


def _image_sets(
    request: Request,
    opened: OpenedModel,
    kind: str = "test",
    shifted_root: str | None = None,
    adversary: Adversary = Adversary(),  # noqa: B008 (frozen)
) -> ImageSets:
    data, spec = request.data, opened.data(request.data)
    root = shifted_root or spec.root
    if kind in ("corruptions", "shift") and data.root and is_shifted_folder(Path(data.root)):
        # The clean set is then the checkpoint's, or lies beside that folder.
        spec = opened.data(replace(data, root=None if request.checkpoint else str(Path(data.root).absolute().parent)))
    test = adversary.without_target(opened.test_set(spec), opened.card.classes)
    usual_side = test.images.side if kind == "robustbench" and test.images.side else opened.usual_side(test)
    framing = opened.framing(request.attack_resolution or usual_side)
    place, may_generate = Path(root) if root else None, shifted_root is None
    return ImageSets(spec, test, framing, request.seed, request.samples, request.sampling, kind, place, may_generate)


def _trained_sigma(opened: OpenedModel) -> float:
    objective = opened.checkpoint.config.get("objective", {}) if opened.checkpoint else {}
    if objective.get("class_path") != "gaussian":
        raise InputError("this model was not trained with --objective=gaussian, so give --sigma, such as 0.25")
    return float(objective["sigma"])
