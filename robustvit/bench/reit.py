"""What ReiT costs over the plain model. A ratio of 0.95 is 5% slower."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from robustvit.bench.images import RANDOM_PIXELS, CifarChoice, cifar10_root
from robustvit.bench.machine import default_device
from robustvit.bench.timing import Clock, Timing, Turns, race
from robustvit.bench.workload import ModelName, Workload, training_turns, usual_batch_size
from robustvit.models.build import build
from robustvit.models.spec import ModelSpec

INFERENCE_BATCH = 64
# A forward pass is this much shorter than a training step, so each step of the turns runs this many.
_PASSES_PER_STEP = 5


def run(
    model: ModelName = "deit_t",
    batch_size: int | None = None,
    rounds: int = 5,
    steps: int | None = None,
    compile: bool = True,
    data: CifarChoice = RANDOM_PIXELS,
) -> list[dict[str, Any]]:
    """PGD-10 training and inference with ReiT, against the same without it.

    Args:
        model: The network.
        batch_size: For training. Default: 128 on a GPU, and 32 on a CPU. Inference uses 64, in fp32.
        rounds: Turns that each side takes.
        steps: Training steps in a turn. Default: 5 on a GPU, and 1 on a CPU.
        compile: Compile the training attack, as a long run does.
    """
    turns = training_turns(rounds, steps)
    with cifar10_root(data.root, (turns.total_steps + 10) * (batch_size or 128)) as (root, label):
        plain = Workload(model, "pgd", root, batch_size or usual_batch_size(model), compile)
        reit = replace(plain, reit=True)
        training, inference = race(
            [
                {"ours": reit.ours, "baseline": plain.ours},
                {"ours": partial(_infer, spec=reit.spec()), "baseline": partial(_infer, spec=plain.spec())},
            ],
            turns,
            jobs=2,
        )
    return [
        _case(f"reit {model} training", training, plain.batch_size, turns) | {"data": label},
        _case(f"reit {model} inference", inference, INFERENCE_BATCH * _PASSES_PER_STEP, turns),
    ]


@torch.no_grad()
def _infer(clock: Clock, spec: ModelSpec) -> None:
    model = build(spec).eval().to(default_device())
    images = torch.rand(INFERENCE_BATCH, 3, spec.image_size, spec.image_size, device=default_device())
    for _ in range(clock.turns.total_steps):
        for _ in range(_PASSES_PER_STEP):
            model(images)
        clock.tick()


def _case(name: str, timings: dict[str, Timing], images_per_step: int, turns: Turns) -> dict[str, Any]:
    sides = {side: timing.summary(images_per_step) for side, timing in timings.items()}
    return {"name": name, "ratio": timings["baseline"].median / timings["ours"].median, **sides, **vars(turns)}
