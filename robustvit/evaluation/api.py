"""Evaluating any model on any data, from Python."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from robustvit.data.catalogue import TestSet, open_test_set
from robustvit.data.given import given_test_set
from robustvit.data.known import KNOWN_SETS
from robustvit.data.spec import GIVEN, DataSpec
from robustvit.errors import InputError
from robustvit.evaluation.choices import DataChoice, OpenedModel
from robustvit.evaluation.identity import checkpoint_around, weights_hash
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import examined, usual_side
from robustvit.evaluation.measure import Protocol
from robustvit.evaluation.suites import read_suite
from robustvit.evaluation.victim import choose_device
from robustvit.files import file_hash
from robustvit.results.adversarial import png_folder
from robustvit.results.report import Report
from robustvit.threats import Threat, named_threat

# Of a data set's worst examples, at most this many numbers (1 GiB) are kept in memory.
MOST_KEPT_VALUES = 2**28


class _Unsaid(str):
    """A default that can be told from the same word given by the caller."""


def evaluate(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    eps: float | None = None,
    suite: str = "adaptive",
    seed: int = 0,
    *,
    threat: Threat | None = None,
    norm: str = _Unsaid("linf"),
    batch_size: int = 128,
    device: str | torch.device | None = None,
    out: str | Path | None = None,
    save_adversarial: str | Path | None = None,
) -> Report:
    """Measure how `model` stands up to attack. The model and all random state come back as they were.

    Args:
        model: Maps images in [0, 1] to logits, so any normalisation belongs inside it.
        images: (N, C, H, W) floats in [0, 1]. Or, with no `labels`, a Dataset or DataLoader of (image, label), a pair
            of tensors, a path, or a known set's name.
        labels: (N,) class indices.
        eps, norm: Another way to give `threat`.
        suite: adaptive, quick, distance, autoattack, reit, lightweight, or a suite's YAML file.
        threat: What the attacker may do, such as L2(0.5). Default: Linf(8 / 255).
        device: Where to run. Default: the model's GPU if it is on one, else the CPU.
        out: A folder for the results. The same call resumes an interrupted evaluation there. Default: none.
        save_adversarial: A folder for a PNG of each broken image, which fools the model when read back.

    >>> from robustvit import Linf
    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1, bias=True))
    >>> _ = nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)  # class 1 if the mean is above 0.5
    >>> images = torch.tensor([0.3, 0.49, 0.51, 0.7]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    >>> report = evaluate(model, images, torch.tensor([0, 0, 1, 1]), threat=Linf(8 / 255))
    >>> report.clean_accuracy, report.robust_accuracy
    (1.0, 0.5)
    """
    place, attacks = device_for(model, device), read_suite(suite)
    threat = _one_threat(threat, attacks.default_eps(norm) if threat is None and eps is None else eps, norm)
    if not attacks.attacks:
        raise InputError(f"suite {suite} reads its images from folders: run it with `robustvit evaluate`")
    given = ", ".join(spelt_argument(each) for each in (model, images, labels) if each is not None)
    call = f"robustvit.evaluate({given}, {threat=}, {suite=}, {seed=}, {batch_size=})"

    folder, pngs = None if out is None else Path(out).expanduser(), png_folder(save_adversarial)
    opened = identified(model, folder) if folder else OpenedModel(model, None, {})
    spec, test, side = open_images(opened, images, labels, threat.resolution)
    protocol = Protocol(attacks, replace(threat, resolution=side), seed, batch_size=batch_size)
    sets = ImageSets(attacks.images, spec, test, None, None, seed)
    with examined(opened, sets, protocol, place, call, None if test.images.side else opened.crop) as evaluation:
        shape = len(test.images), *test.images.shape(evaluation.size)
        if spec.name == GIVEN and (labels is not None or torch.Size(shape).numel() <= MOST_KEPT_VALUES):
            evaluation.adversarial = evaluation.first_images.new_empty(shape)
        evaluation.save_into(pngs)
        report = evaluation.into(folder) if folder else evaluation.in_memory()
    report.distances = report.distances and torch.tensor(report.distances)
    return report


def device_for(model: nn.Module, device: str | torch.device | None) -> torch.device:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    tensors = chain(model.parameters(), model.buffers())
    return choose_device(device or next((each.device for each in tensors if each.is_cuda or each.is_mps), "cpu"))


def _one_threat(threat: Threat | None, eps: float | None, norm: str) -> Threat:
    if threat is None:
        return named_threat(norm, eps)
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be one such as robustvit.Linf(8 / 255), not {threat!r}")
    if eps not in (None, threat.eps) or not (isinstance(norm, _Unsaid) or norm == threat.norm):
        raise InputError(f"threat={threat!r} conflicts with eps= or norm=: give the threat alone")
    return threat


def spelt_argument(given: Any) -> str:
    return repr(os.fspath(given)) if isinstance(given, str | os.PathLike) else f"{type(given).__name__}(...)"


def identified(model: nn.Module, folder: Path) -> OpenedModel:
    stored = checkpoint_around(folder.absolute(), model)
    source = {
        "model": stored.spec.name if stored else type(model).__name__,
        "checkpoint": stored and str(stored.path),
        "checkpoint_sha256": stored and file_hash(stored.path),
        "weights_sha256": weights_hash(model),
        "reit": None,
    }
    return OpenedModel(model, stored, source)


def open_images(
    opened: OpenedModel, images: Any, labels: Any, side: int | None
) -> tuple[DataSpec, TestSet, int | None]:
    """And the side that they are attacked at, or None if they are not square. Only files are resized to `side`."""
    if isinstance(images, str | os.PathLike):
        if labels is not None:
            raise InputError("a path's images are labelled by their folders: leave the labels out")
        is_name = any(images == known.name for known in KNOWN_SETS)
        spec, split = opened.data(DataChoice(str(images)) if is_name else DataChoice("folder", os.fspath(images)))
        test = open_test_set(spec, split)
        return spec, test, opened.threat(None, None, side, usual_side(opened.model, test)).resolution
    test = given_test_set(images, labels)
    if side not in (None, test.images.side):
        shape = test.images.shape(test.native_size)
        raise InputError(f"the threat's resolution is {side}, and the images are {shape}: resize them, or leave it out")
    return DataSpec(GIVEN), test, test.images.side
