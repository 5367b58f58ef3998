"""Seeding a block of work without disturbing the caller's random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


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
