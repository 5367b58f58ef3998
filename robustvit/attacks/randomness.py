"""Keeping a random model's noise apart from the attack's."""

import random
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from robustvit.attacks.pgd import Model
from robustvit.seeding import new_seed, seeded

_MEAN_DRAW = {"randn": 0.0, "randn_like": 0.0, "rand": 0.5, "rand_like": 0.5}


class NoiseOff(TorchFunctionMode):
    """Within, dropout is off, and each Gaussian or uniform draw is replaced by its mean."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            return args[0]
        output = func(*args, **kwargs or {})
        return output.fill_(_MEAN_DRAW[func.__name__]) if func.__name__ in _MEAN_DRAW else output


def with_fixed_noise(model: Model, seed: int) -> Model:
    """`model`, drawing the same random numbers at every call."""

    def forward(images: Tensor) -> Tensor:
        with seeded(seed):
            return model(images)

    return forward


def with_own_noise(model: Model) -> Model:
    """`model`, drawing fresh random numbers even under an attack that reseeds the global generator."""
    seeds = random.Random(new_seed())

    def forward(images: Tensor) -> Tensor:
        with seeded(seeds.getrandbits(32)):
            return model(images)

    return forward
