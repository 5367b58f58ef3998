"""Leaving the caller's process as it was. Lightning, W&B and torch's compiler each change some of it for good."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from robustvit.seeding import seeded

# Lightning's advice on matters that this package has settled.
_NEEDLESS_ADVICE = (
    "The number of training batches",
    "You're resuming from a checkpoint that ended before",
    r"`isinstance\(treespec, LeafSpec\)`",
    "There is a wandb run already in progress",
    "Total length of `.*` across ranks is zero",
    r"Found \d+ module\(s\) in eval mode",
)
# While a process group lives, these tell a later run that its other ranks have been started.
_RANK_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE")


@contextmanager
def restored_process(seed: int) -> Iterator[None]:
    """Puts back random state, torch's flags and threads, the environment, signal handlers, log levels and filters."""
    with ExitStack() as restore, seeded(seed), warnings.catch_warnings():
        restore.callback(_set_environment, dict(os.environ))
        for logger in map(logging.getLogger, ("robustvit", "lightning.pytorch", "lightning.fabric")):
            restore.callback(logger.setLevel, logger.level)
        if threading.current_thread() is threading.main_thread():
            restore.callback(_set_handlers, {number: signal.getsignal(number) for number in signal.valid_signals()})

        restore.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        restore.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        restore.callback(_set_threads, torch.get_num_threads())

        for advice in _NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        yield


def _set_environment(before: dict[str, str]) -> None:
    kept = _RANK_VARIABLES if torch.distributed.is_available() and torch.distributed.is_initialized() else ()
    for name in os.environ.keys() - before.keys() - set(kept):
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


def _set_handlers(before: dict[Any, Any]) -> None:
    for number, handler in before.items():
        # None stands for a handler that Python did not install, and cannot put back.
        if handler is not None and signal.getsignal(number) != handler:
            signal.signal(number, handler)


def _set_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
