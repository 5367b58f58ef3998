"""The sections of a config. `fit --help` reads them, so nothing here imports torch."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from robustvit.data.spec import DataSpec
from robustvit.durations import read_span
from robustvit.errors import InputError, require_range
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ReitSpec
from robustvit.threats import Norm
from robustvit.training.schedule import Schedule


@dataclass(frozen=True)
class ThreatConfig:
    """What the attacker may do, in training and in validation.

    Args:
        norm: The geometry. Default: linf.
        eps: The radius on [0, 1] pixels, or a patch's side. Default: for linf, 8/255, but 2/255 for smart_plus, fare
            and tecoa.
        mask: A black and white picture or an .npy file. Only the pixels where it is white may change.
        members: For union, such as "[{norm: linf, eps: 4/255}, {norm: l2, eps: 0.5}]".
    """

    norm: Norm | None = None
    eps: float | None = None
    mask: dict[str, Any] | str | None = None
    members: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimiser.

    Args:
        name: sgd, adam, adamw or muon.
        lr: The peak learning rate. For fare and tecoa, the default is 1e-5.
        momentum: For sgd.
        nesterov: For sgd: Nesterov's momentum.
        weight_decay: On every parameter.
    """

    name: Literal["sgd", "adam", "adamw", "muon"] = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        require_range("optimizer.lr", self.lr, 0)
        require_range("optimizer.momentum", self.momentum, 0, 1)
        require_range("optimizer.weight_decay", self.weight_decay, 0)
        if self.nesterov and not (self.name == "sgd" and self.momentum):
            raise InputError("optimizer.nesterov is for optimizer.name sgd, with a momentum above 0")


@dataclass(frozen=True)
class TrainerConfig:
    """Arguments of Lightning's Trainer.

    Args:
        max_time: Stop after DD:HH:MM:SS.
        check_val_every_n_epoch: Default: 1, or more where validating would take over a tenth of a long run.
        precision: auto is mixed precision where the hardware has it, and fp32 elsewhere.
        strategy: auto and ddp both give DDP on more than one device.
        benchmark: Let cuDNN search for its fastest kernels. Default: in a run that compiles its attack.
        logger: false switches W&B off. metrics.csv is always written.
        callbacks: More Lightning callbacks, each with a class_path and init_args. Strategies have keys of their own.
    """

    max_epochs: int = 10
    max_steps: int = -1
    max_time: str | None = None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: int | list[int] | Literal["auto"] = "auto"
    num_nodes: int = 1
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] = "auto"
    precision: Literal["auto", "32-true", 32, "bf16-mixed", "16-mixed"] = "auto"
    sync_batchnorm: bool = False
    accumulate_grad_batches: int = 1
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    check_val_every_n_epoch: int = 1
    num_sanity_val_steps: int = 0
    log_every_n_steps: int = 50
    logger: bool = True
    enable_progress_bar: bool = True
    enable_model_summary: bool = False
    deterministic: bool | Literal["warn"] = False
    benchmark: bool | None = None
    detect_anomaly: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    callbacks: list[dict[str, Any] | str] | None = None

    def __post_init__(self) -> None:
        for name in ("num_nodes", "accumulate_grad_batches", "check_val_every_n_epoch", "log_every_n_steps"):
            require_range(f"trainer.{name}", getattr(self, name), 1)
        if self.max_steps != -1:
            require_range("trainer.max_steps", self.max_steps, 1)
        # The schedule needs to know where the run ends.
        if self.max_epochs != -1 or self.max_steps == -1:
            require_range("trainer.max_epochs", self.max_epochs, 1)
        require_range("trainer.limit_train_batches", self.limit_train_batches, 1e-9)
        require_range("trainer.limit_val_batches", self.limit_val_batches, 0)


@dataclass(frozen=True)
class Budget:
    """Time the run before it starts, and choose its epochs and the size of its photos to fit.

    Args:
        time: Such as 20m or 1h. --budget=20m is short for it. With trainer.max_epochs or max_steps, it does nothing.
        sizes: The largest that leaves time for 12 epochs is taken, or else the smallest. data.size overrules them.
    """

    time: str = "1h"
    sizes: list[int] = field(default_factory=lambda: [64, 96, 128, 160])

    def __post_init__(self) -> None:
        read_span(self.time)
        require_range("the number of budget.sizes", len(self.sizes), 1, 16)
        for size in self.sizes:
            require_range("each of budget.sizes", size, 1, 4096)

    @property
    def seconds(self) -> float:
        return read_span(self.time)


@dataclass(frozen=True)
class SpeedConfig:
    """Fast paths of the training attack.

    Args:
        compile: Compile the attacked network. Default: when the run is long enough to repay it.
        cuda_graphs: On a GPU, record the whole attack once and replay it.
    """

    compile: bool | None = None
    cuda_graphs: bool = True


@dataclass(frozen=True)
class WandbConfig:
    """Weights & Biases.

    Args:
        mode: Default: WANDB_MODE if it is set, online under a sweep's agent, and otherwise offline.
        project: The project's name. WANDB_PROJECT replaces the default.
        entity: The team or user.
        group: A name that groups runs.
    """

    mode: Literal["offline", "online", "disabled"] | None = None
    project: str = field(default_factory=lambda: os.environ.get("WANDB_PROJECT") or "robustvit")
    entity: str | None = None
    group: str | None = None


SECTIONS: dict[str, type] = {
    "threat": ThreatConfig,
    "model": ModelConfig,
    "data": DataSpec,
    "optimizer": OptimizerConfig,
    "schedule": Schedule,
    "trainer": TrainerConfig,
    "speed": SpeedConfig,
    "wandb": WandbConfig,
}
# Off unless a file or a flag mentions them, as the modifiers are.
OPTIONAL_SECTIONS: dict[str, type] = {"reit": ReitSpec, "budget": Budget}
