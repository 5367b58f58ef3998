"""Keeping the random state of the caller, the attack and the model apart."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from robustvit.attacks.pgd import Model


def new_seed() -> int:
    return int(torch.randint(2**32, ()))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, numpy and `random`, any of which a defence may draw from, and restore them afterwards."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    apple_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            # Not torch.manual_seed, which would also seed GPUs that start after this block.
            for generator in (torch.default_generator, *torch.cuda.default_generators):
                generator.manual_seed(seed)
            if apple_state is not None:
                torch.mps.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if apple_state is not None:
            torch.mps.set_rng_state(apple_state)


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
