"""Evaluating a checkpoint or a published model on a data set, as the command line asks for it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

from robustvit.data.catalogue import open_test_set
from robustvit.errors import InputError, require_range
from robustvit.evaluation.choices import DataChoice, ModelChoice, open_model
from robustvit.evaluation.cost import Estimated
from robustvit.evaluation.gate import read_minimum, require_minimum
from robustvit.evaluation.image_sets import ImageSets, is_shifted_folder
from robustvit.evaluation.job import examined, usual_side
from robustvit.evaluation.measure import Protocol
from robustvit.evaluation.suites import read_suite
from robustvit.evaluation.victim import choose_device
from robustvit.files import fresh_folder
from robustvit.results.adversarial import png_folder
from robustvit.results.command import command_line
from robustvit.results.report import Report
from robustvit.results.store import Store, read_request
from robustvit.threats import Norm
from robustvit.threats.fraction import Fraction

log = logging.getLogger(__name__)
# Fewer are done about as soon as they are probed.
FEWEST_ESTIMATED_IMAGES = 50
# Like `out`, they change no figure.
_UNRECORDED = ("min_robust_accuracy", "save_adversarial")
EARLIER_CROP = (
    "This evaluation was begun with a crop of 0.875 and a bilinear filter, and keeps them. "
    "For the crop that the weights were published with, give another --out."
)


@dataclass(frozen=True)
class ThreatChoice:
    """What the attacker may do.

    Args:
        eps: The budget on [0, 1] pixels, or a patch's side. Default: the checkpoint's, else 8/255 for L-inf.
        norm: Default: the checkpoint's, else linf.
        mask: A black and white picture or an .npy file. Only the pixels where it is white may change.
        members: For union, such as "[{norm: linf, eps: 4/255}, {norm: l2, eps: 0.5}]".
    """

    eps: Fraction | None = None
    norm: Norm | None = None
    mask: str | None = None
    members: list[dict[str, Any]] | None = None


def evaluate_into(
    checkpoint: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: ModelChoice = ModelChoice(),  # noqa: B008 (frozen)
    data: DataChoice = DataChoice(),  # noqa: B008
    suite: str = "adaptive",
    threat: ThreatChoice = ThreatChoice(),
    eps: Fraction | None = None,
    norm: Norm | None = None,
    samples: int | None = None,
    reit: dict[str, Any] | None = {},  # noqa: B006 (never changed, and None means off)
    attack_resolution: int | None = None,
    curve: Sequence[Fraction] = (),
    shifted_root: str | None = None,
    seed: int = 0,
    repeats: int = 1,
    batch_size: int = 128,
    device: str | None = None,
    min_robust_accuracy: float | str | None = None,
    save_adversarial: str | None = None,
    dry_run: bool = False,
) -> Report:
    """Measure a model's accuracy under attack, noise or shift, and write report.json.

    Args:
        checkpoint: A checkpoint, the folder of a run, or an ONNX file.
        out: Where results go. The same request resumes an interrupted evaluation there. Default: a fresh folder.
        suite: adaptive, quick, distance, autoattack, reit, lightweight, corruptions, shift, or a YAML file.
        eps: The same as --threat.eps.
        norm: The same as --threat.norm.
        samples: How many test images, with the classes taking turns. Default: all.
        reit: Changes to ReiT's settings, such as --reit.pair=false. null switches ReiT off.
        attack_resolution: Side of the images that the attacker works on. Default: the checkpoint's, else native.
        curve: More values of eps to run the suite at, such as [2/255,4/255].
        shifted_root: For suites corruptions and shift, where their sets lie. Default: in or beside data.root.
        seed: Seeds the sample, the attacks and a random model.
        repeats: How often each attack runs.
        batch_size: Images in one pass.
        device: cpu, cuda, cuda:N or mps. Default: an NVIDIA GPU if there is one.
        min_robust_accuracy: Exit with code 3 if the robust accuracy is below this share, such as 0.45.
        save_adversarial: A folder for a PNG of each broken image, which fools the model when read back.
    """
    curve = tuple(curve)
    defaults = {key: each for key, each in (evaluate_into.__kwdefaults__ or {}).items() if key not in _UNRECORDED}
    command = command_line(changed_flags(locals(), {"checkpoint": None, **defaults}))
    require_range("samples", samples, 1)
    require_range("attack_resolution", attack_resolution, 1, 4096)
    norm, eps = _either("norm", threat.norm, norm), _either("eps", threat.eps, eps)
    chosen, place = read_suite(suite), choose_device(device)
    least, pngs = read_minimum(min_robust_accuracy, chosen), png_folder(save_adversarial)
    opened = open_model(checkpoint, model, reit)

    spec, split = opened.data(data)
    root = shifted_root or spec.root
    if not chosen.attacks and data.root and is_shifted_folder(Path(data.root)):
        # The clean set is then the checkpoint's, or lies beside that folder.
        spec = opened.data(replace(data, root=None if checkpoint else str(Path(data.root).absolute().parent)))[0]
    test = open_test_set(spec, split)
    side = usual_side(opened.model, test)
    if eps is None and not (opened.checkpoint and opened.checkpoint.threat.norm == norm):
        eps = chosen.default_eps(norm)
    ball = opened.threat(norm, eps, attack_resolution, side, mask=threat.mask, members=threat.members)
    protocol = Protocol(chosen, ball, seed, repeats, batch_size, tuple(map(float, curve)))
    sets = ImageSets(chosen.images, spec, test, Path(root) if root else None, samples, seed)

    folder = Path(out).expanduser() if out else None
    crop = None if test.images.side else opened.crop
    if crop and folder and Store(folder).started and "crop" not in read_request(folder):
        # Chunks that were cropped in two ways would add up to the figure of neither.
        crop = None
        sets.warnings.append(EARLIER_CROP)

    with examined(opened, sets, protocol, place, command, crop) as evaluation:
        evaluation.save_into(pngs)
        left = evaluation.hashes.count - (Store(folder).images_done(evaluation.hashes.count) if folder else 0)
        if dry_run:
            raise Estimated(evaluation.estimate(left))
        if left >= FEWEST_ESTIMATED_IMAGES:
            log.info(evaluation.estimate(left))
        report = evaluation.into(folder or fresh_folder("evaluate"))
    if least is not None:
        require_minimum(report, least)
    return report


def _either(name: str, new: Any, old: Any) -> Any:
    if None not in (new, old) and new != old:
        raise InputError(f"--threat.{name} {new} conflicts with --{name} {old}: give one of them")
    return old if new is None else new


def changed_flags(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from their defaults, within sections too."""
    differing = {key: values[key] for key, default in defaults.items() if values[key] != default}
    return {
        key: changed_flags(vars(each), vars(defaults[key])) if is_dataclass(each) else each
        for key, each in differing.items()
    }
