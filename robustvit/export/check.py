"""Every export's check of itself against the model that it was made from."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.errors import InputError
from robustvit.export.formats import Exported
from robustvit.export.graph import Graph
from robustvit.export.trial import FileAttack, Trial

ATTACK_STEPS = 10
# Of a logit, or of the largest logit where that is over 1.
TOLERANCE = 1e-4
# The search takes signs, so rounding now and then sends a token another way, just as valid.
SAME_TOKENS = 0.9
TIMED_CALLS = 11


@dataclass(frozen=True)
class Figures:
    """One form of a model. `accuracies` are clean and attacked, and `gap` is its logits' furthest from the model's."""

    size: int
    seconds: float
    accuracies: list[float]
    gap: float


def check(files: dict[str, Exported], trial: Trial) -> dict[str, Figures]:
    """Refuse `files["fp32"]` unless it answers as its model does. Returns figures for "checkpoint" and each file.

    All forms get the same clean and attacked images, and the same noise. PGD runs against the checkpoint, so for the
    files it is a transferred attack.
    """
    graph = files["fp32"].graph
    attack = FileAttack(graph, trial)
    correct = {name: torch.zeros(2) for name in ("checkpoint", *files)}
    gaps = dict.fromkeys(correct, 0.0)
    for clean, labels in trial.batches("Checking the export"):
        for column, images in enumerate((clean, attack(clean, labels, ATTACK_STEPS))):
            inputs = graph.inputs(images)
            answers = {name: file.run(inputs) for name, file in files.items()}
            answers["checkpoint"] = expected = _verified(graph, inputs, answers["fp32"])
            for name, answer in answers.items():
                correct[name][column] += (answer["logits"].argmax(1) == labels).sum()
                gaps[name] = max(gaps[name], float((answer["logits"] - expected["logits"]).abs().max()))

    models: dict[str, Callable[[Tensor], Tensor]] = {"checkpoint": graph.classifier, **files}
    sizes = {name: len(file.content) for name, file in files.items()}
    sizes["checkpoint"] = sum(weight.nbytes for weight in graph.state_dict().values())
    return {
        name: Figures(sizes[name], _latency(model, clean[:1]), (correct[name] / len(trial.images)).tolist(), gaps[name])
        for name, model in models.items()
    }


@torch.no_grad()
def _verified(graph: Graph, inputs: dict[str, Tensor], answer: dict[str, Tensor]) -> dict[str, Tensor]:
    """The model's own answer, given the file's tokens. Raises unless the file's agrees with it."""
    expected = graph.replay(inputs["images"], answer.get("tokens"))
    name = graph.classifier.spec.name
    if graph.noise_size:
        same = torch.isclose(answer["tokens"], graph(**inputs)["tokens"], rtol=TOLERANCE, atol=TOLERANCE)
        if not same.float().mean() >= SAME_TOKENS:
            raise InputError(f"the export of {name} does not match the checkpoint: its ReiT tokens differ")
    require_same_logits(name, answer["logits"], expected["logits"])
    return expected


def require_same_logits(name: str, logits: Tensor, expected: Tensor) -> None:
    if not (gap := float((logits - expected).abs().max())) <= TOLERANCE * max(1, float(expected.abs().max())):
        raise InputError(f"the export of {name} does not match the checkpoint: its logits are off by {gap:.2g}")


@torch.no_grad()
def _latency(model: Callable[[Tensor], Tensor], image: Tensor) -> float:
    times = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        model(image)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
