"""Every export's check of itself against the model that it was made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from robustvit.errors import InputError
from robustvit.export.formats import Exported
from robustvit.export.graph import Graph
from robustvit.export.sample import EightBitAttack, Sample, read_for
from robustvit.models.timing import call_seconds

ATTACK_STEPS = 10
# Of a logit, or of the largest logit where that is over 1.
TOLERANCE = 1e-4
# The search takes signs, so rounding now and then sends a token another way, just as valid.
SAME_TOKENS = 0.9


@dataclass
class Figures:
    """One form of a model: its bytes, its time for one image, and its logits' largest distance from the model's."""

    size: int
    seconds: float
    correct: int = 0
    gap: float = 0.0


@torch.no_grad()
def check(files: dict[str, Exported], sample: Sample) -> dict[str, Figures]:
    """Refuse `files["fp32"]` unless it answers as its model does. Returns figures for "checkpoint" and each file.

    All forms get the same images and noise. Only clean images are scored: PGD runs against the checkpoint, so a
    file's accuracy under it would be that of a transfer attack, which overstates robustness.
    """
    graph = files["fp32"].graph
    attack, first = EightBitAttack(graph.classifier, sample), read_for(graph.classifier, sample.images.subset([0]))

    def latency(model: Callable[[Tensor], Tensor]) -> float:
        return call_seconds(partial(model, first), first.device)

    weight_bytes = sum(weight.nbytes for weight in graph.state_dict().values())
    figures = {"checkpoint": Figures(weight_bytes, latency(graph.classifier))}
    figures |= {name: Figures(len(file.content), latency(file)) for name, file in files.items()}
    for batch in sample.batches("Checking the export"):
        clean, labels = read_for(graph.classifier, batch), torch.from_numpy(batch.labels)
        for images in (clean, attack(clean, labels, ATTACK_STEPS)):
            inputs = graph.inputs(images)
            answers = {name: file.run(inputs) for name, file in files.items()}
            answers["checkpoint"] = expected = _verified(graph, inputs, answers["fp32"])
            for name, answer in answers.items():
                figures[name].gap = max(figures[name].gap, float((answer["logits"] - expected["logits"]).abs().max()))
                if images is clean:
                    figures[name].correct += int((answer["logits"].argmax(1) == labels).sum())
    return figures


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
