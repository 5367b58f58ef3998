"""The loops that the speed benchmarks time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import Callback
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from robustvit.bench import baseline
from robustvit.bench.machine import default_device
from robustvit.bench.timing import Comparison, Repetitions, Timer
from robustvit.config.bundle import BUNDLE
from robustvit.config.settings import Settings
from robustvit.data.loader import ImageLoader
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.data.threads import default_workers
from robustvit.errors import require_range
from robustvit.models.build import build, spec_for
from robustvit.models.spec import ModelSpec
from robustvit.strategies.pgd import PGD
from robustvit.training.config import FitConfig, read_config
from robustvit.training.hardware import choose_precision
from robustvit.training.run import fit

# As in the Lightweight paper's Table 6.
LOADER_SIZE, LOADER_BATCH = 256, 128
# A forward pass is much shorter than a training step, so a step of inference is five batches.
INFERENCE_BATCH, INFERENCE_IMAGES_PER_STEP = 64, 5 * 64
_INPUT_CONFIGS = {
    "deit_t": "models/vit_32px",
    "vit_s": "models/vit_32px",
    "swin_t": "models/swin_32px",
    "mobilevit_xxs": "recipes/lightweight_cifar10",
    "pocket_vit": "models/pocket_vit",
}


def training_repetitions(rounds: int, steps: int | None) -> Repetitions:
    require_range("rounds", rounds, 1)
    require_range("steps", steps, 1)
    if default_device().type == "cuda":
        return Repetitions(rounds, steps or 5, warmup=3)
    return Repetitions(rounds, steps or 1, warmup=1)


@contextmanager
def cifar10_root(root: str | None, train_images: int) -> Iterator[tuple[str, str]]:
    """A root to read, and its label. Without a user's, random pixels in CIFAR-10's layout: speed ignores content."""
    if root is not None:
        yield root, "CIFAR-10"
        return
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, count in (("data_batch_1.bin", train_images), ("test_batch.bin", train_images // 5)):
            records = generator.integers(0, 256, (count, 1 + 3 * 32 * 32), dtype=np.uint8)
            records[:, 0] %= 10
            records.tofile(Path(folder, name))
        yield folder, "random pixels in CIFAR-10's layout"


@dataclass(frozen=True)
class Training:
    """Ten attack steps at 8/255 on CIFAR-10, with SGD and clipping and all layers training."""

    model: str
    objective: str
    root: str | None
    batch_size: int
    compile: bool
    reit: bool = False

    @classmethod
    def of(
        cls, model: str, objective: str, root: str | None, batch_size: int | None = None, compile: bool = True
    ) -> Self:
        """By default with the papers' batch of 128 on a GPU, and on a CPU with enough to fill the cores."""
        on_a_cpu = 8 if model == "mobilevit_xxs" else 32
        return cls(
            model, objective, root, batch_size or (128 if default_device().type == "cuda" else on_a_cpu), compile
        )

    def config(self, steps: int = 1) -> FitConfig:
        files = [_INPUT_CONFIGS[self.model], f"models/{self.model}", f"objectives/{self.objective}", "modifiers/clip"]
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
        return spec_for(config.model, tuple("0123456789"), config.data.size or 32, config.reit)

    def flops_per_image(self) -> int:
        """What the plain model's matrix products need: an input gradient costs a forward pass, and training three."""
        spec = self.spec()
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            build(spec).eval()(torch.empty(1, 3, spec.image_size, spec.image_size))
        return counter.get_total_flops() * (2 * baseline.STEPS + (7 if self.objective == "trades" else 3))

    def against_baseline(self) -> Comparison:
        """At equal precision, and where that is bf16, also against the baseline's usual fp32."""
        loops: Comparison = {"ours": self.fit, "baseline": partial(self.baseline, self.bf16)}
        if self.bf16:
            loops["baseline_fp32"] = partial(self.baseline, False)
        return loops

    def fit(self, timer: Timer) -> None:
        with tempfile.TemporaryDirectory() as out:
            fit(self.config(timer.total_steps), Path(out), extra=[_TickAfterEachStep(timer)])

    def baseline(self, bf16: bool, timer: Timer) -> None:
        dataset = open_dataset(self.config().data)
        loader = baseline.torchvision_loader(dataset.train, self.batch_size, dataset.size, True, default_workers(1))
        baseline.train(timer, loader, self.spec(), self.objective, bf16)

    def baseline_fed_by(self, backend: str, timer: Timer) -> None:
        loader = _loader(backend, self.root, "train", timer.total_steps * self.batch_size, self.batch_size)
        baseline.train(timer, loader, self.spec(), self.objective, self.bf16)

    def perturb(self, timer: Timer) -> None:
        objective = PGD(eps=baseline.EPS, step_size=baseline.STEP_SIZE, steps=baseline.STEPS).compile(self.compile)
        self._attack_batches(partial(objective.perturb, baseline.timm_model(self.spec())), timer)

    def baseline_perturb(self, timer: Timer) -> None:
        self._attack_batches(baseline.pgd(baseline.timm_model(self.spec())), timer)

    def _attack_batches(self, attack: Callable[[Tensor, Tensor], Tensor], timer: Timer) -> None:
        device, side, bf16 = default_device(), self.spec().image_size, self.bf16
        images = torch.rand(self.batch_size, 3, side, side, device=device)
        labels = torch.randint(10, (self.batch_size,), device=device)
        for _ in range(timer.total_steps):
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                attack(images, labels)
            timer.tick()

    @torch.no_grad()
    def infer(self, timer: Timer) -> None:
        spec = self.spec()
        model = build(spec).eval().to(default_device())
        images = torch.rand(INFERENCE_BATCH, 3, spec.image_size, spec.image_size, device=default_device())
        for _ in range(timer.total_steps):
            for _ in range(INFERENCE_IMAGES_PER_STEP // INFERENCE_BATCH):
                model(images)
            timer.tick()


class _TickAfterEachStep(Callback):
    def __init__(self, timer: Timer) -> None:
        self.timer = timer

    def on_train_batch_end(self, *_: Any) -> None:
        self.timer.tick()


def load(backend: str, root: str, part: str, count: int, timer: Timer) -> None:
    """Each step brings `count` images to the device."""
    loader, device = _loader(backend, root, part, count, LOADER_BATCH), default_device()
    for _ in range(timer.total_steps):
        for images, _labels in loader:
            images.to(device, non_blocking=True)
        timer.tick()


def _loader(backend: str, root: str | None, part: str, count: int, batch_size: int) -> Iterable[tuple[Tensor, Tensor]]:
    images = getattr(open_dataset(DataSpec("cifar10", root)), part)
    require_range(f"the number of {part} images in {root}", len(images), count)
    images, training, workers = images.sample(count, 0), part == "train", default_workers(1)
    if backend == "torchvision":
        return baseline.torchvision_loader(images, batch_size, LOADER_SIZE, training, workers)
    options: dict[str, Any] = {"backend": backend, "device": default_device(), "workers": workers}
    return ImageLoader(images, batch_size, LOADER_SIZE, shuffle=training, augment=training, **options)
