"""Fitting Lightning's Trainer to the machine."""

import logging
import math
import os
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from timm.layers import convert_sync_batchnorm
from torch import nn

from robustvit.errors import InputError
from robustvit.models.precision import has_fast_bf16
from robustvit.training.config import FitConfig
from robustvit.training.options import TrainerConfig


class _SyncBatchNorm(TorchSyncBatchNorm):
    """Lightning's converters drop the activation that timm keeps inside its BatchNorm layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        return model


def build_trainer(config: FitConfig, unused_weights: bool = False) -> Trainer:
    """A Trainer that knows its rank, but has no loggers and no callbacks yet.

    Args:
        unused_weights: Whether a weight may get no gradient in a step. DDP would otherwise wait for it.
    """
    options = config.trainer
    if options.accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count() and not torch.cuda.is_available():
        raise InputError(
            f"there is a GPU, but its driver cannot run this torch, built for CUDA {torch.version.cuda}: update the "
            "driver, install a torch for an older CUDA, or give --trainer.accelerator=cpu"
        )
    arguments: dict[str, Any] = vars(options) | {
        "precision": choose_precision(options),
        "callbacks": [],
        "benchmark": bool(options.benchmark),
        "logger": False,
        # Its timer would drop the rest of the epoch that it stops.
        "max_time": None,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        # Our loaders shard themselves, with no repeated images, and validation needs gradients.
        "use_distributed_sampler": False,
        "inference_mode": False,
    }
    if unused_weights:
        arguments["strategy"] = "ddp_find_unused_parameters_true"
    logging.getLogger("lightning.pytorch").setLevel(logging.INFO if options.profiler else logging.WARNING)
    try:
        allowed_seconds(options)
        plugins: list[Any] = [_SyncBatchNorm()] if options.sync_batchnorm else []
        if cluster := _slurm():
            plugins.append(cluster)
        trainer = Trainer(**arguments, plugins=plugins)
        if cluster and int(os.environ.get("SLURM_NTASKS", 1)) > 1:
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the trainer cannot start: {' '.join(str(error).split())}") from error
    if trainer.strategy.launcher and trainer.strategy.launcher.is_interactive_compatible:
        raise InputError("several devices need a process each: train from a script, or set trainer.devices to 1")
    return trainer


def allowed_seconds(options: TrainerConfig) -> float:
    seconds = Timer(options.max_time).time_remaining()
    return math.inf if seconds is None else seconds


def _slurm() -> ClusterEnvironment | None:
    if not SLURMEnvironment.detect():
        return None
    # A lone task starts a process for each of its devices itself.
    # SLURMEnvironment's requeueing would write, and later prefer, checkpoints of its own.
    return LightningEnvironment() if os.environ["SLURM_NTASKS"] == "1" else SLURMEnvironment(auto_requeue=False)


def require_synchronisable(trainer: Trainer, options: TrainerConfig, network: nn.Module) -> None:
    is_asked = options.sync_batchnorm and isinstance(trainer.strategy, ParallelStrategy)
    has_batchnorm = any(hasattr(layer, "running_mean") for layer in network.modules())
    if is_asked and has_batchnorm and trainer.strategy.root_device.type != "cuda":
        raise InputError("trainer.sync_batchnorm works on GPUs alone: leave it out")


def choose_device(options: TrainerConfig) -> torch.device:
    """The first of those that Lightning will choose."""
    if options.accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", options.devices[0] if isinstance(options.devices, list) else 0)
    return torch.device("mps" if options.accelerator != "cpu" and torch.backends.mps.is_available() else "cpu")


def choose_precision(options: TrainerConfig) -> str | int:
    if options.precision != "auto":
        return options.precision
    device = choose_device(options)
    if has_fast_bf16(device):
        return "bf16-mixed"
    return "16-mixed" if device.type == "cuda" else "32-true"
