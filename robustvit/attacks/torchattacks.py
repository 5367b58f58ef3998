"""The papers' attacks, as torchattacks runs them. No other module knows that library."""

from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor

from robustvit.attacks.autoattack import AsModule
from robustvit.attacks.pgd import Model
from robustvit.errors import InputError
from robustvit.seeding import new_seed
from robustvit.threats import Threat

AttackName = Literal["fgsm", "mifgsm", "pgd", "deepfool", "cw", "autoattack"]
UNBOUNDED = ("deepfool", "cw")
# The ReiT authors' figure. torchattacks.AutoAttack fixes 5,000, so its parts are assembled here.
SQUARE_QUERIES = 100


def require_torchattacks(purpose: str) -> None:
    """It is an extra, because installing it overwrites the packages `autoattack` and `robustbench`."""
    if find_spec("torchattacks") is None:
        raise InputError(f"{purpose} needs torchattacks: in robustvit's clone, run pip install '.[papers]'")


def run_torchattacks(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, name: AttackName, steps: int, classes: int
) -> Tensor:
    """One L-inf attack with steps of eps / 4, or an unbounded one. It may reseed the global generator."""
    import torchattacks

    module, eps = AsModule(model, images.device), threat.eps
    match name:
        case "fgsm":
            attack = torchattacks.FGSM(module, eps)
        case "mifgsm":
            attack = torchattacks.MIFGSM(module, eps, alpha=eps / 4, steps=steps)
        case "pgd":
            attack = torchattacks.PGD(module, eps, alpha=eps / 4, steps=steps)
        case "deepfool":
            attack = torchattacks.DeepFool(module, steps, overshoot=0.02)
        case "cw":
            # It indexes a matrix on the CPU with the labels, so it is given a model that answers there.
            on_cpu = AsModule(lambda batch: model(batch.to(images.device)).cpu(), torch.device("cpu"))
            attack = torchattacks.CW(on_cpu, c=1e-4, steps=steps, lr=0.01)
        case "autoattack":
            shared: dict[str, Any] = {"model": module, "eps": eps, "seed": new_seed()}
            classes = min(classes, 10)  # The library's default: nine target classes.
            # The targeted DLR loss reads the four largest logits.
            targeted = [torchattacks.APGDT(**shared, steps=steps, n_classes=classes)] if classes >= 4 else []
            fab = torchattacks.FAB(**shared, steps=steps, multi_targeted=True, n_classes=classes)
            square = torchattacks.Square(**shared, n_queries=SQUARE_QUERIES)
            attack = torchattacks.MultiAttack([torchattacks.APGD(**shared, steps=steps), *targeted, fab, square])
    with torch.enable_grad():
        return attack(images, labels).detach().to(images.device)
