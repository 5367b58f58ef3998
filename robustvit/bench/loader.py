"""The Lightweight paper's Table 6: an epoch of CIFAR-10 at 256 px from each loader, and PGD-10 training fed by each."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from torch import Tensor

from robustvit.bench import baseline
from robustvit.bench.images import CIFAR_TEST, CIFAR_TRAIN, RANDOM_PIXELS, CifarChoice, cifar10_root
from robustvit.bench.machine import default_device
from robustvit.bench.timing import Clock, Contestant, Turns, race
from robustvit.bench.workload import Workload, training_turns, usual_batch_size
from robustvit.data.catalogue import open_dataset
from robustvit.data.loader import ImageLoader, has_dali
from robustvit.data.spec import DataSpec
from robustvit.data.threads import default_workers
from robustvit.errors import require_range

SIZE, BATCH_SIZE = 256, 128
_EPOCH_IMAGES = {"train": CIFAR_TRAIN, "test": CIFAR_TEST, "pgd10": CIFAR_TRAIN}


def run(
    images: int = 5000, rounds: int = 5, pgd: bool = True, data: CifarChoice = RANDOM_PIXELS
) -> list[dict[str, Any]]:
    """Loading CIFAR-10 at 256 px with DALI and with our torch back end, against torchvision on as many cores.

    Args:
        images: Images that each turn loads. An epoch's seconds are extrapolated from them.
        rounds: Turns that each loader takes.
        pgd: Also time a few steps of the baseline's PGD-10 training of MobileViT-XXS, fed by each loader.
    """
    require_range("images", images, 1, CIFAR_TEST)
    backends = ["torchvision", "torch", *(["dali"] if has_dali() else [])]
    with cifar10_root(data.root, 5 * images + 2000) as (root, label):
        parts = dict.fromkeys(("train", "test"), images)
        heats: list[dict[str, Contestant]] = [
            {name: partial(_load, backend=name, root=root, part=part, count=images) for name in backends}
            for part in parts
        ]
        turns = training_turns(rounds, 1)
        timings = race(heats, Turns(rounds, steps=1, warmup=1), jobs=2)
        if pgd:
            workload = Workload("mobilevit_xxs", "pgd", root, usual_batch_size("mobilevit_xxs"))
            parts["pgd10"] = workload.batch_size
            timings += race([{name: partial(_train, backend=name, workload=workload) for name in backends}], turns)
    return [
        {
            "name": f"loader {part} {backend}",
            "ratio": timing["torchvision"].median / timing[backend].median,
            "part": part,
            "ours": timing[backend].summary(count),
            "baseline": timing["torchvision"].summary(count),
            "extrapolated_epoch_seconds": {
                name: timing[name].median * _EPOCH_IMAGES[part] / count for name in (backend, "torchvision")
            },
            "images_per_turn": count,
            "rounds": rounds,
            "workers": default_workers(1),
            "data": label,
        }
        for (part, count), timing in zip(parts.items(), timings, strict=True)
        for backend in backends[1:]
    ]


def _loader(backend: str, root: str, part: str, count: int, batch_size: int) -> Iterable[tuple[Tensor, Tensor]]:
    images = getattr(open_dataset(DataSpec("cifar10", root)), part)
    require_range(f"the number of {part} images in {root}", len(images), count)
    images, training, workers = images.sample(count, 0), part == "train", default_workers(1)
    if backend == "torchvision":
        return baseline.torchvision_loader(images, batch_size, SIZE, training, workers)
    options: dict[str, Any] = {"backend": backend, "device": default_device(), "workers": workers}
    return ImageLoader(images, batch_size, SIZE, shuffle=training, augment=training, **options)


def _load(clock: Clock, backend: str, root: str, part: str, count: int) -> None:
    loader, device = _loader(backend, root, part, count, BATCH_SIZE), default_device()
    for _ in range(clock.turns.total_steps):
        for images, _labels in loader:
            images.to(device, non_blocking=True)
        clock.tick()


def _train(clock: Clock, backend: str, workload: Workload) -> None:
    loader = _loader(
        backend, workload.root, "train", clock.turns.total_steps * workload.batch_size, workload.batch_size
    )
    baseline.train(clock, loader, workload.spec(), "pgd", workload.bf16)
