"""One training job, as `fit` runs it and as the baseline does."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback
from torch.utils.flop_counter import FlopCounterMode

from robustvit.bench import baseline
from robustvit.bench.machine import default_device
from robustvit.bench.timing import Clock, Turns
from robustvit.config.bundle import BUNDLE
from robustvit.config.settings import Settings
from robustvit.data.catalogue import open_dataset
from robustvit.data.threads import default_workers
from robustvit.errors import require_range
from robustvit.models.build import build
from robustvit.models.spec import ModelSpec
from robustvit.training.config import FitConfig, read_config
from robustvit.training.hardware import choose_precision
from robustvit.training.run import fit

ModelName = Literal["deit_t", "vit_s", "swin_t", "mobilevit_xxs", "pocket_vit"]
_INPUTS = {
    "deit_t": "models/vit_32px",
    "vit_s": "models/vit_32px",
    "swin_t": "models/swin_32px",
    "mobilevit_xxs": "recipes/lightweight_cifar10",
    "pocket_vit": "models/pocket_vit",
}


def training_turns(rounds: int, steps: int | None) -> Turns:
    require_range("rounds", rounds, 1)
    require_range("steps", steps, 1)
    on_gpu = default_device().type == "cuda"
    return Turns(rounds, steps or (5 if on_gpu else 1), warmup=3 if on_gpu else 1)


def usual_batch_size(model: ModelName) -> int:
    """The papers' 128 on a GPU. On a CPU, enough to fill the cores."""
    return 128 if default_device().type == "cuda" else 8 if model == "mobilevit_xxs" else 32


@dataclass(frozen=True)
class Workload:
    """Ten attack steps at 8/255 on CIFAR-10, with SGD and clipping and all layers training."""

    model: ModelName
    objective: str
    root: str
    batch_size: int
    compile: bool = True
    reit: bool = False

    def config(self, steps: int = 1) -> FitConfig:
        files = [_INPUTS[self.model], f"models/{self.model}", f"objectives/{self.objective}", "modifiers/clip"]
        flags = {
            "model.pretrained": False,
            "data": {"name": "cifar10", "root": self.root, "batch_size": self.batch_size, "validation_images": 10},
            "optimizer": {"name": "sgd", "lr": 0.01, "weight_decay": 1e-4},
            "trainer": {"max_epochs": -1, "max_steps": steps, "devices": 1, "limit_val_batches": 0},
            "trainer.enable_progress_bar": False,
            "speed.compile": self.compile,
            "reit": self.reit,
            "unfreeze": None,
            "wandb.mode": "disabled",
        }
        return read_config(Settings([BUNDLE / "configs" / f"{file}.yaml" for file in files], flags.items()))

    @property
    def bf16(self) -> bool:
        return choose_precision(self.config().trainer) == "bf16-mixed"

    def spec(self) -> ModelSpec:
        config = self.config()
        return config.model.spec(tuple("0123456789"), config.data.size or 32, config.reit)

    def operations_per_image(self) -> int:
        """What the plain model's matrix products need: an input gradient costs a forward pass, and training three."""
        spec = self.spec()
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            build(spec).eval()(torch.empty(1, 3, spec.image_size, spec.image_size))
        return counter.get_total_flops() * (2 * baseline.STEPS + (7 if self.objective == "trades" else 3))

    def ours(self, clock: Clock) -> None:
        with tempfile.TemporaryDirectory() as out:
            fit(self.config(clock.turns.total_steps), Path(out), extra=[_Ticking(clock)])

    def theirs(self, clock: Clock, bf16: bool) -> None:
        dataset = open_dataset(self.config().data)
        loader = baseline.torchvision_loader(dataset.train, self.batch_size, dataset.size, True, default_workers(1))
        baseline.train(clock, loader, self.spec(), self.objective, bf16)


class _Ticking(Callback):
    def __init__(self, clock: Clock) -> None:
        self.clock = clock

    def on_train_batch_end(self, *_: Any) -> None:
        self.clock.tick()
