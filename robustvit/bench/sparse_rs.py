"""Sparse-RS's patch attack (Croce et al. 2022), through its authors' code, which is no package."""

from typing import Any

import torch
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.config.user_code import import_users
from robustvit.errors import InputError
from robustvit.seeding import new_seed
from robustvit.threats import Patch

# The paper's, for an untargeted patch on one image.
QUERIES, FIRST_SHARE = 10_000, 0.4


def authors_attack() -> Any:
    try:
        return import_users("rs_attacks.RSAttack")
    except ImportError as error:
        raise InputError(
            "a patch is compared with Sparse-RS: put a clone of github.com/fra31/sparse-rs on PYTHONPATH"
        ) from error


@torch.no_grad()
def patched(model: Model, images: Tensor, labels: Tensor, threat: Patch) -> Tensor:
    if images.shape[1] != 3 or not threat.side < images.shape[2] == images.shape[3]:
        raise InputError("Sparse-RS needs square colour images that are larger than the patch")
    attack = authors_attack()(
        model, norm="patches", n_queries=QUERIES, eps=threat.side**2, p_init=FIRST_SHARE, seed=new_seed(), verbose=False
    )
    examples: Tensor = attack.perturb(images, labels)[1]
    return examples
