"""The speed benchmarks. Each imports torch only when it runs, so that its --help is quick."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal

from robustvit.errors import require_range

ModelName = Literal["deit_t", "vit_s", "swin_t", "mobilevit_xxs", "pocket_vit"]
USUAL_MODELS: list[ModelName] = ["deit_t", "vit_s", "swin_t", "mobilevit_xxs"]
Cases = list[dict[str, Any]]
CIFAR_TRAIN, CIFAR_TEST = 50_000, 10_000


@dataclass(frozen=True)
class CifarChoice:
    """The images.

    Args:
        name: The speed benchmarks are defined on CIFAR-10 alone.
        root: Where it lies. Default: random pixels.
    """

    name: Literal["cifar10"] = "cifar10"
    root: str | None = None


RANDOM_PIXELS = CifarChoice()


def train(
    models: list[ModelName] | None = None,
    objective: Literal["pgd", "trades"] | None = None,
    batch_size: int | None = None,
    rounds: int = 5,
    steps: int | None = None,
    compile: bool = True,
    jobs: int = 1,
    data: CifarChoice = RANDOM_PIXELS,
) -> Cases:
    """Adversarial training with `fit`, against timm with torchattacks.

    Args:
        models: Default: deit_t, vit_s, swin_t and mobilevit_xxs.
        objective: Default: pgd for each model, and trades for the first.
        batch_size: Default: 128 on a GPU, and 32 on a CPU (8 for MobileViT).
        rounds: How often each side is timed.
        steps: Training steps in a round. Default: 5 on a GPU, and 1 on a CPU.
        compile: Compile our attack, as a long run does.
        jobs: Cases that warm up and compile at once. Timing is always one process at a time.
    """
    from robustvit.bench import baseline, machine, timing, workloads

    baseline.require_packages()
    repetitions = workloads.training_repetitions(rounds, steps)
    models = models or USUAL_MODELS
    pairs = [(model, objective or "pgd") for model in models]
    if objective is None:
        pairs.append((models[0], "trades"))
    with workloads.cifar10_root(data.root, (repetitions.total_steps + 10) * (batch_size or 128)) as (root, label):
        trainings = [workloads.Training.of(model, name, root, batch_size, compile) for model, name in pairs]
        results = timing.time_interleaved([training.against_baseline() for training in trainings], repetitions, jobs)
    peak = machine.matrix_product_peak(trainings[0].bf16)
    return [
        {
            "name": f"train {training.model} {training.objective}",
            **_compared(timings, training.batch_size),
            "ratio_to_fp32": timings.get("baseline_fp32", timings["baseline"]).median / timings["ours"].median,
            "share_of_matrix_peak": training.flops_per_image() * training.batch_size / timings["ours"].median / peak,
            "matrix_peak_tflops": peak / 1e12,
            "precision": "bf16" if training.bf16 else "fp32",
            "batch_size": training.batch_size,
            "compiled": compile,
            "data": label,
            **asdict(repetitions),
        }
        for training, timings in zip(trainings, results, strict=True)
    ]


def perturb(
    models: list[ModelName] | None = None,
    batch_size: int | None = None,
    rounds: int = 5,
    steps: int | None = None,
    compile: bool = True,
    jobs: int = 1,
) -> Cases:
    """`PGD.perturb` on a plain timm model, against torchattacks' PGD. Both take ten steps on random pixels.

    Args:
        models: Default: deit_t, vit_s, swin_t and mobilevit_xxs.
        batch_size: Default: 128 on a GPU, and 32 on a CPU (8 for MobileViT).
        rounds: How often each side is timed.
        steps: Batches in a round. Default: 5 on a GPU, and 1 on a CPU.
        compile: Compile our attack, as a long loop does.
        jobs: Cases that warm up and compile at once. Timing is always one process at a time.
    """
    from robustvit.bench import baseline, timing, workloads

    baseline.require_packages()
    repetitions = workloads.training_repetitions(rounds, steps)
    loops = [workloads.Training.of(model, "pgd", None, batch_size, compile) for model in models or USUAL_MODELS]
    comparisons: list[timing.Comparison] = [{"ours": each.perturb, "baseline": each.baseline_perturb} for each in loops]
    return [
        {
            "name": f"perturb {loop.model}",
            **_compared(timings, loop.batch_size),
            "precision": "bf16" if loop.bf16 else "fp32",
            "batch_size": loop.batch_size,
            "compiled": compile,
            **asdict(repetitions),
        }
        for loop, timings in zip(loops, timing.time_interleaved(comparisons, repetitions, jobs), strict=True)
    ]


def reit(
    model: ModelName = "deit_t",
    batch_size: int | None = None,
    rounds: int = 5,
    steps: int | None = None,
    compile: bool = True,
    data: CifarChoice = RANDOM_PIXELS,
) -> Cases:
    """PGD-10 training and inference with ReiT, against the same without it. A ratio of 0.95 is 5% slower.

    Args:
        model: The network.
        batch_size: For training. Default: 128 on a GPU, and 32 on a CPU. Inference uses 64, in fp32.
        rounds: How often each side is timed.
        steps: Training steps in a round. Default: 5 on a GPU, and 1 on a CPU.
        compile: Compile the training attack, as a long run does.
    """
    from robustvit.bench import timing, workloads

    repetitions = workloads.training_repetitions(rounds, steps)
    with workloads.cifar10_root(data.root, (repetitions.total_steps + 10) * (batch_size or 128)) as (root, label):
        plain = workloads.Training.of(model, "pgd", root, batch_size, compile)
        random = replace(plain, reit=True)
        training, inference = timing.time_interleaved(
            [{"ours": random.fit, "baseline": plain.fit}, {"ours": random.infer, "baseline": plain.infer}],
            repetitions,
            jobs=2,
        )
    cases = [
        {"name": f"reit {model} training", **_compared(training, plain.batch_size), "data": label},
        {"name": f"reit {model} inference", **_compared(inference, workloads.INFERENCE_IMAGES_PER_STEP)},
    ]
    return [case | asdict(repetitions) for case in cases]


def loader(images: int = 5000, rounds: int = 5, pgd: bool = True, data: CifarChoice = RANDOM_PIXELS) -> Cases:
    """Loading CIFAR-10 at 256 px with DALI and with our torch back end, against torchvision on as many cores.

    Args:
        images: Images that each round loads. An epoch's seconds are extrapolated from them.
        rounds: How often each loader is timed.
        pgd: Also time a few steps of the baseline's PGD-10 training of MobileViT-XXS, fed by each loader.
    """
    from robustvit.bench import baseline, timing, workloads
    from robustvit.data.loader import has_dali
    from robustvit.data.threads import default_workers

    require_range("images", images, 1, CIFAR_TEST)
    if pgd:
        baseline.require_packages()
    repetitions = workloads.training_repetitions(rounds, steps=1)
    backends = ["torchvision", "torch", "dali"] if has_dali() else ["torchvision", "torch"]
    with workloads.cifar10_root(data.root, 5 * images + 2000) as (root, label):
        images_per_round = {"train": images, "test": images}
        loading: list[timing.Comparison] = [
            {name: partial(workloads.load, name, root, part, images) for name in backends} for part in images_per_round
        ]
        results = timing.time_interleaved(loading, replace(repetitions, warmup=1), jobs=2)
        if pgd:
            training = workloads.Training.of("mobilevit_xxs", "pgd", root)
            images_per_round["pgd10"] = training.batch_size
            feeding: timing.Comparison = {name: partial(training.baseline_fed_by, name) for name in backends}
            results += timing.time_interleaved([feeding], repetitions)
    return [
        {
            "name": f"loader {part} {backend}",
            **_compared({"ours": timings[backend], "baseline": timings["torchvision"]}, count),
            "part": part,
            "extrapolated_epoch_seconds": {
                name: timings[name].median * (CIFAR_TEST if part == "test" else CIFAR_TRAIN) / count
                for name in (backend, "torchvision")
            },
            "images_per_turn": count,
            "rounds": rounds,
            "workers": default_workers(1),
            "data": label,
        }
        for (part, count), timings in zip(images_per_round.items(), results, strict=True)
        for backend in backends[1:]
    ]


def _compared(timings: dict[str, Any], images_per_step: int) -> dict[str, Any]:
    sides = {side: timing.summary(images_per_step) for side, timing in timings.items()}
    return {"ratio": timings["baseline"].median / timings["ours"].median, **sides}
