"""Keeping a random model's noise apart from the attack's."""

import random

from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.seeding import new_seed, seeded


def with_fixed_noise(model: Model) -> Model:
    """`model`, drawing the same random numbers at every call."""
    seed = new_seed()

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
