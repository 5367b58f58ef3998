"""Fitting Lightning's Trainer to the machine."""

import ctypes
import logging
import platform
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from robustvit.specs.errors import InputError
from robustvit.strategies.unfreeze import Unfreeze
from robustvit.training.config import FitConfig
from robustvit.training.options import TrainerConfig

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def build_trainer(config: FitConfig) -> Trainer:
    """A Trainer that knows its rank, but has no loggers and none of our callbacks yet."""
    options = config.trainer
    arguments: dict[str, Any] = vars(options) | {
        "precision": choose_precision(options),
        "callbacks": list(options.callbacks or []),
        "benchmark": bool(options.benchmark),
        "logger": False,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        # Our loaders shard themselves, with no repeated images, and validation needs gradients.
        "use_distributed_sampler": False,
        "inference_mode": False,
    }
    if SLURMEnvironment.detect():
        # Its requeueing would write, and later prefer, checkpoints of its own.
        arguments["plugins"] = [SLURMEnvironment(auto_requeue=False)]
    logging.getLogger("lightning.pytorch").setLevel(logging.INFO if options.profiler else logging.WARNING)
    try:
        trainer = Trainer(**arguments)
        if trainer.world_size > 1 and any(isinstance(modifier, Unfreeze) for modifier in config.modifiers):
            # Frozen layers get no gradients, which DDP would otherwise wait for.
            arguments["strategy"] = "ddp_find_unused_parameters_true"
            trainer = Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"the trainer cannot start: {' '.join(str(error).split())}") from error
    return trainer


def choose_precision(options: TrainerConfig) -> str | int:
    if options.precision != "auto":
        return options.precision
    if options.accelerator != "cpu" and torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    # Emulated bf16 is some 40 times slower than fp32, and only matrix units make it clearly faster.
    return "bf16-mixed" if torch.cpu.get_capabilities().get("amx_bf16") else "32-true"


def keep_freed_memory() -> None:
    """Have glibc reuse what a pass frees. By default it hands that back, and then faults each page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
