"""Evaluating any model on tensors."""

import sys
from importlib.metadata import version
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

import robustvit
from robustvit.attacks.randomness import seeded
from robustvit.evaluation.loan import Loan, borrowed
from robustvit.evaluation.measure import Protocol, chunks, measure
from robustvit.evaluation.suites import read_suite
from robustvit.evaluation.victim import Victim, choose_device
from robustvit.results.report import Report, summarise
from robustvit.specs.errors import InputError, first_line
from robustvit.threats import named_threat

# Resizing and undoing a normalisation leave pixels this little outside [0, 1].
PIXEL_SLACK = 1e-4
NEARLY_BLACK = "No pixel is brighter than 1/255, as if the images had been divided by 255 twice."
LIBRARIES = ("torch", "torchvision", "timm", "torchattacks", "pyautoattack", "numpy", "pillow")


def evaluate(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float | None = None,
    suite: str = "adaptive",
    seed: int = 0,
    *,
    norm: str = "linf",
    batch_size: int = 128,
    device: str | torch.device | None = None,
) -> Report:
    """Measure how `model` stands up to attack. The model and all random state come back as they were.

    Args:
        model: Maps images in [0, 1] to logits, so any normalisation belongs inside it.
        images: (N, C, H, W) floats in [0, 1].
        labels: (N,) class indices.
        eps: The attacker's budget on [0, 1] pixels. Default: 8/255 for L-inf. L2 has no default.
        suite: adaptive, quick, autoattack, reit, lightweight, or a suite's YAML file.
        device: Where to run. Default: the model's GPU if it is on one, else the CPU.

    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1, bias=True))
    >>> _ = nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)  # class 1 if the mean is above 0.5
    >>> images = torch.tensor([0.3, 0.49, 0.51, 0.7]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    >>> report = evaluate(model, images, torch.tensor([0, 0, 1, 1]), eps=8 / 255)
    >>> report.clean_accuracy, report.robust_accuracy
    (1.0, 0.5)
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if device is None:
        tensors = chain(model.parameters(), model.buffers())
        device = next((each.device for each in tensors if each.is_cuda or each.is_mps), "cpu")
    device = choose_device(device)

    with borrowed(model, device) as loan, pass_meter() as meter:
        images = _checked_images(images)
        labels = _checked_labels(labels, len(images))
        side = images.shape[2] if images.shape[2] == images.shape[3] else None
        protocol = Protocol(read_suite(suite), named_threat(norm, eps, resolution=side), seed, batch_size=batch_size)
        if not protocol.suite.attacks:
            raise InputError(f"suite {suite} reads its images from folders: run it with `robustvit evaluate`")
        victim = examine(loan, images, protocol, meter)
        if not 0 <= labels.min() <= labels.max() < victim.classes:
            span = f"{int(labels.min())} to {int(labels.max())}"
            raise InputError(f"labels run from {span}, but the model's classes are 0 to {victim.classes - 1}")

        parts, adversarial = [], torch.empty_like(images)
        for number, chunk in enumerate(chunks(len(images), images[0].numel())):
            meter.set_description_str(f"Images {chunk.start + 1} to {chunk.stop} of {len(images)}", refresh=False)
            span_of = slice(chunk.start, chunk.stop)
            part, worst = measure(victim, protocol, images[span_of], labels[span_of], list(map(str, chunk)), number)
            adversarial[span_of] = worst
            parts.append(part)

    report = summarise(parts, protocol.suite.name, protocol.suite.version, protocol.threat, seed)
    report.passes, report.versions, report.adversarial = victim.passes, library_versions(), adversarial
    if 0 < images.max() <= 1 / 255 + PIXEL_SLACK:
        report.warnings.append(NEARLY_BLACK)
    return report


def examine(loan: Loan, images: Tensor, protocol: Protocol, meter: tqdm) -> Victim:
    with seeded(protocol.seed):
        return Victim(loan, images, protocol.batch_size, meter)


def pass_meter() -> tqdm:
    """Counts passes, and in a log only now and then. An attack's length is not known ahead, so there is no bar."""
    seconds = 1 if sys.stderr.isatty() else 60
    return tqdm(unit=" passes", unit_scale=True, leave=False, delay=seconds, mininterval=seconds, miniters=1)


def library_versions() -> dict[str, str]:
    return {"robustvit": robustvit.__version__} | {name: version(name) for name in LIBRARIES}


def _as_tensor(name: str, values: Any) -> Tensor:
    try:
        return torch.as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers: {first_line(error)}") from error


def _checked_images(given: Any) -> Tensor:
    images = _as_tensor("images", given)
    if images.ndim != 4 or not images.numel():
        raise InputError(f"images must have shape (N, C, H, W) and not be empty, but have {tuple(images.shape)}")
    if not images.is_floating_point():
        raise InputError(f"images must be floats in [0, 1], not {images.dtype}: divide them by 255")
    low, high = (end.item() for end in images.aminmax())
    if images.isnan().any():
        raise InputError("images contain NaN")
    if low < -PIXEL_SLACK or high > 1 + PIXEL_SLACK:
        cure = "divide them by 255" if low >= 0 and high > 16 else "if they are normalised, do that inside the model"
        raise InputError(f"pixels must lie in [0, 1], but run from {low:.3g} to {high:.3g}: {cure}")
    return images.float().clamp(0, 1).contiguous()


def _checked_labels(given: Any, count: int) -> Tensor:
    labels = _as_tensor("labels", given)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"labels must be {count} class indices, one for each image, not of shape {tuple(labels.shape)}"
        )
    if (labels != labels.long()).any():
        raise InputError("labels must be whole numbers")
    return labels.long().flatten().clone()
