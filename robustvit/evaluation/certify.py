"""Certifying any model on any data, from Python and as the command line asks for it."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import nn

from robustvit.data.catalogue import open_test_set
from robustvit.errors import InputError, require_range
from robustvit.evaluation.api import device_for, identified, open_images, spelt_argument
from robustvit.evaluation.certification import Settings, prepared
from robustvit.evaluation.choices import DataChoice, ModelChoice, OpenedModel, open_model
from robustvit.evaluation.cost import Estimated
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import usual_side
from robustvit.evaluation.request import changed_flags
from robustvit.evaluation.smoothing import Smoothing
from robustvit.evaluation.victim import choose_device
from robustvit.files import fresh_folder
from robustvit.results.certificate import Certificate
from robustvit.results.command import command_line
from robustvit.threats.fraction import Fraction

log = logging.getLogger(__name__)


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

    Args:
        model, images, labels, device: As `evaluate` takes them.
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
    place, smoothing = device_for(model, device), Smoothing(float(Fraction(sigma)), draws, attack)
    given = ", ".join(spelt_argument(each) for each in (model, images, labels) if each is not None)
    call = f"robustvit.certify({given}, {sigma=}, {draws=}, {attack=}, {seed=}, {batch_size=})"

    folder = None if out is None else Path(out).expanduser()
    opened = identified(model, folder) if folder else OpenedModel(model, None, {})
    spec, test, side = open_images(opened, images, labels, None)
    sets, settings = ImageSets("test", spec, test, None, None, seed), Settings(smoothing, side, seed, batch_size, call)
    with prepared(opened, sets, settings, place) as certifier:
        return certifier.into(folder) if folder else certifier.in_memory()


def certify_into(
    checkpoint: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: ModelChoice = ModelChoice(),  # noqa: B008 (frozen)
    data: DataChoice = DataChoice(),  # noqa: B008
    sigma: Fraction | None = None,
    draws: int = 1000,
    attack: bool = True,
    samples: int | None = None,
    reit: dict[str, Any] | None = {},  # noqa: B006 (never changed, and None means off)
    attack_resolution: int | None = None,
    seed: int = 0,
    batch_size: int = 128,
    device: str | None = None,
    dry_run: bool = False,
) -> Certificate:
    """Prove L2 radii for a model smoothed by Gaussian noise, attack that model, and write certificate.json.

    Args:
        checkpoint: A checkpoint, or the folder of a run.
        out: Where results go. The same request resumes an interrupted certification there. Default: a fresh folder.
        sigma: The noise's deviation, on [0, 1] pixels. Default: that of a run with --objective=gaussian.
        draws: For each image. 1,000 can prove up to 2.46 sigma, and 100,000 up to 3.81 sigma.
        attack: Whether to attack the smoothed model too, which bounds its accuracy from above.
        samples: How many test images, with the classes taking turns. Default: all.
        reit: Changes to ReiT's settings, such as --reit.pair=false. null switches ReiT off.
        attack_resolution: Side of the images that get the noise. Default: the checkpoint's, else native.
        seed: Seeds the sample, the noise and the attack.
        batch_size: Images in one pass.
        device: cpu, cuda, cuda:N or mps. Default: an NVIDIA GPU if there is one.
    """
    flags = changed_flags(locals(), {"checkpoint": None, **(certify_into.__kwdefaults__ or {})})
    require_range("samples", samples, 1)
    require_range("attack_resolution", attack_resolution, 1, 4096)
    place, opened = choose_device(device), open_model(checkpoint, model, reit)
    smoothing = Smoothing(_trained_sigma(opened) if sigma is None else float(sigma), draws, attack)

    spec, split = opened.data(data)
    test = open_test_set(spec, split)
    side = opened.threat(None, None, attack_resolution, usual_side(opened.model, test)).resolution
    settings = Settings(smoothing, side, seed, batch_size, command_line(flags, "certify"))
    folder = Path(out).expanduser() if out else None
    with prepared(opened, ImageSets("test", spec, test, None, samples, seed), settings, place) as certifier:
        estimate = certifier.estimate(folder)
        if dry_run:
            raise Estimated(estimate)
        log.info(estimate)
        return certifier.into(folder or fresh_folder("certify"))


def _trained_sigma(opened: OpenedModel) -> float:
    objective = opened.checkpoint.config.get("objective", {}) if opened.checkpoint else {}
    if objective.get("class_path") != "gaussian":
        raise InputError("this model was not trained with --objective=gaussian, so give --sigma, such as 0.25")
    return float(objective["sigma"])
