"""Suite distance against FAB and FMN: the median minimum distance that each finds, and the passes that it spends."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from math import inf, isfinite
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robustvit.attacks.autoattack import AsModule
from robustvit.bench.attack import digits_run
from robustvit.errors import InputError, require_range
from robustvit.evaluation.api import evaluate
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.opened_model import open_model
from robustvit.evaluation.progress import Progress
from robustvit.evaluation.victim import Victim, choose_device
from robustvit.models.state import evaluating
from robustvit.seeding import seeded
from robustvit.threats import Norm, Threat, named_threat

Reference = Callable[[Victim, Tensor, Tensor, Threat], Tensor]
# foolbox's default, and the length that Pintor et al. (2021) run.
FMN_STEPS = (100, 1000)


def run(
    checkpoints: list[str] | None = None,
    model: ModelChoice = ModelChoice(),  # noqa: B008 (frozen)
    data: DataChoice = DataChoice(),  # noqa: B008
    samples: int = 100,
    norm: Norm = "l2",
    seed: int = 0,
    batch_size: int = 250,
    device: str | None = None,
    cache: str = "runs/autoattack",
) -> list[dict[str, Any]]:
    """Compare suite distance with FAB, and FMN if foolbox is installed. A ratio is their median distance over ours.

    Args:
        checkpoints: Checkpoints or run folders, such as [runs/a,runs/b]. Each makes a case for each reference.
            Default: a small ViT, trained here with PGD on the bundled digits.
        samples: Test images for each.
        norm: linf, l2 or l1.
        seed: Seeds the sample and the attacks.
        batch_size: Images in one pass.
        device: cpu, cuda or cuda:N. Default: a GPU if there is one.
        cache: Keeps the default model.
    """
    require_range("samples", samples, 1)
    cases = []
    for checkpoint in checkpoints or [digits_run(Path(cache).expanduser() / "digits")]:
        opened = open_model(checkpoint, model, {}, data)
        test = opened.test_set(opened.data(data))
        side = opened.usual_side(test)
        sample = test.images.sample(samples, seed)
        images, labels = sample.read(range(len(sample)), side), torch.from_numpy(sample.labels)
        for case in compare(opened.model, images, labels, norm, seed, batch_size, choose_device(device)):
            cases.append(case | {"name": f"{checkpoint}, {case['name']}"} | opened.source)
    return cases


def compare(
    model: torch.nn.Module, images: Tensor, labels: Tensor, norm: str, seed: int, batch_size: int, device: torch.device
) -> list[dict[str, Any]]:
    """A case for each reference. Medians are over the images that are right when clean, and a miss is infinite."""
    ours = evaluate(model, images, labels, suite="distance", norm=norm, seed=seed, batch_size=batch_size, device=device)
    if not (right := ours.distances > 0).any():
        raise InputError("the model gets none of these images right, so there is no distance to compare")
    cases, our_distances = [], ours.distances[right]
    with evaluating(model, device) as snapshot, Progress() as progress:
        victim, ball = Victim(snapshot, images, batch_size, progress), named_threat(norm, 0)
        images, labels = images[right].to(victim.device), labels[right].to(victim.device)
        for name, attack in references(norm).items():
            before, batches = victim.passes, zip(images.split(batch_size), labels.split(batch_size), strict=True)
            with seeded(seed), torch.enable_grad():
                found = torch.cat([_distances(victim, attack(victim, *batch, ball), *batch, ball) for batch in batches])
            theirs, own = (each.quantile(0.5, interpolation="higher").item() for each in (found, our_distances))
            cases.append(
                {
                    "name": name,
                    "ratio": theirs / own if isfinite(theirs / own) else None,
                    "norm": norm,
                    "samples": ours.samples,
                    "clean_accuracy": ours.clean_accuracy,
                    "median": own if isfinite(own) else None,
                    "reference_median": theirs if isfinite(theirs) else None,
                    "reference_nearer_by_2_percent": int((1.02 * found < our_distances).sum()),
                    "nearer_by_2_percent": int((1.02 * our_distances < found).sum()),
                    "passes": ours.passes,
                    "reference_passes": victim.passes - before,
                    "warnings": ours.warnings,
                }
            )
    return cases


def references(norm: str) -> dict[str, Reference]:
    fmn: dict[str, Reference] = {f"FMN-{steps}": partial(_fmn, steps=steps) for steps in FMN_STEPS}
    if norm == "l2":
        fmn[f"FMN-{FMN_STEPS[0]} as released"] = partial(_fmn, steps=FMN_STEPS[0], mended=False)
    return {"FAB": _fab, **(fmn if find_spec("foolbox") else {})}


def _distances(victim: Victim, examples: Tensor, images: Tensor, labels: Tensor, ball: Threat) -> Tensor:
    """Of the nearest misclassified one, if there are several examples for each image. Any margin will do."""
    tries = examples.detach().clamp(0, 1).view(-1, *images.shape)
    sizes = [
        ball.measure(each - images).flatten().where(victim.draw(each)[0].argmax(1) != labels, inf) for each in tries
    ]
    return torch.stack(sizes).amin(0).cpu()


def _fab(victim: Victim, images: Tensor, labels: Tensor, ball: Threat) -> Tensor:
    """As in AutoAttack: 100 steps for each of nine targets. Its own loop stops at the first example within eps."""
    from pyautoattack.fab_pt import FABAttack_PT

    attack = FABAttack_PT(victim, ball.norm.capitalize(), targeted=True, device=images.device)
    found = []
    for attack.target_class in range(2, min(victim.classes, 10) + 1):
        with torch.no_grad():
            found.append(attack.attack_single_run(images, labels, is_targeted=True))
    return torch.cat(found)


def _fmn(victim: Victim, images: Tensor, labels: Tensor, ball: Threat, steps: int, mended: bool = True) -> Tensor:
    import foolbox

    kinds = {"linf": "LInfFMNAttack", "l2": "L2FMNAttack", "l1": "L1FMNAttack"}
    attack = getattr(foolbox.attacks, kinds[ball.norm])(steps=steps)
    if mended and ball.norm == "l2":
        # foolbox 3.3.4 never projects onto the L2 ball, and so ends far from even a linear model's minimum.
        attack.project = _onto_l2_ball
    model = foolbox.PyTorchModel(AsModule(victim, images.device).eval(), (0, 1), images.device)
    found: Tensor = attack.run(model, images, labels)
    return found


def _onto_l2_ball(x: Any, x0: Any, epsilon: Any) -> Any:
    """On eagerpy's tensors, with foolbox's names."""
    lengths = (x - x0).flatten(1).norms.l2(axis=-1).maximum(1e-12)
    return x0 + (x - x0) * (epsilon / lengths).minimum(1).reshape((-1, 1, 1, 1))
