"""Training speed: the real `fit`, Lightning and loader included, against the baseline."""

from functools import partial
from typing import Any, Literal

import torch

from robustvit.bench.images import RANDOM_PIXELS, CifarChoice, cifar10_root
from robustvit.bench.machine import default_device, matrix_product_peak
from robustvit.bench.timing import Contestant, Timing, race
from robustvit.bench.workload import ModelName, Workload, training_turns, usual_batch_size

_PAPERS_MODELS: list[ModelName] = ["deit_t", "vit_s", "swin_t", "mobilevit_xxs"]


def run(
    models: list[ModelName] | None = None,
    objective: Literal["pgd", "trades"] | None = None,
    batch_size: int | None = None,
    rounds: int = 5,
    steps: int | None = None,
    compile: bool = True,
    jobs: int = 1,
    data: CifarChoice = RANDOM_PIXELS,
) -> list[dict[str, Any]]:
    """Adversarial training with `fit`, against timm with torchattacks.

    Args:
        models: Default: deit_t, vit_s, swin_t and mobilevit_xxs.
        objective: Default: pgd for each model, and trades for the first.
        batch_size: Default: 128 on a GPU, and 32 on a CPU (8 for MobileViT).
        rounds: Turns that each side takes.
        steps: Training steps in a turn. Default: 5 on a GPU, and 1 on a CPU.
        compile: Compile our attack, as a long run does.
        jobs: Cases that warm up and compile at once. Timing is always one process at a time.
    """
    turns, models = training_turns(rounds, steps), models or _PAPERS_MODELS
    pairs = [(model, objective or "pgd") for model in models] + ([] if objective else [(models[0], "trades")])
    with cifar10_root(data.root, (turns.total_steps + 10) * (batch_size or 128)) as (root, label):
        workloads = [Workload(m, name, root, batch_size or usual_batch_size(m), compile) for m, name in pairs]
        timings = race([_contestants(workload) for workload in workloads], turns, jobs)
    peak = matrix_product_peak(default_device(), torch.bfloat16 if workloads[0].bf16 else torch.float32)
    return [_case(*pair, peak) | {"data": label, **vars(turns)} for pair in zip(workloads, timings, strict=True)]


def _contestants(workload: Workload) -> dict[str, Contestant]:
    contestants: dict[str, Contestant] = {"ours": workload.ours}
    contestants["baseline"] = partial(workload.theirs, bf16=workload.bf16)
    if workload.bf16:
        contestants["baseline_fp32"] = partial(workload.theirs, bf16=False)
    return contestants


def _case(workload: Workload, timings: dict[str, Timing], peak: float) -> dict[str, Any]:
    ours = timings["ours"].median
    return {
        "name": f"train {workload.model} {workload.objective}",
        "ratio": timings["baseline"].median / ours,
        "ratio_to_fp32": timings.get("baseline_fp32", timings["baseline"]).median / ours,
        "share_of_matrix_peak": workload.operations_per_image() * workload.batch_size / ours / peak,
        "matrix_peak_tflops": peak / 1e12,
        "precision": "bf16" if workload.bf16 else "fp32",
        "batch_size": workload.batch_size,
        "compiled": workload.compile,
        **{side: timing.summary(workload.batch_size) for side, timing in timings.items()},
    }
