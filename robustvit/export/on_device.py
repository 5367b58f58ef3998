"""The Lightweight paper's on-device test (its Figure 13), on the files that go to the phone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.export.formats import Exported
from robustvit.export.sample import EightBitAttack, Sample, read_for

# Each with its steps.
ATTACKS = {"FGSM": 1, "PGD-5": 5}


@dataclass(frozen=True)
class Example:
    """A test image, "clean" and after each attack. Each version holds one image (3, H, W) for each model."""

    label: int
    versions: dict[str, list[Tensor]]


@dataclass(frozen=True)
class OnDevice:
    """Scores on the `kept` images, which every model gets right. Each attack has one score for each model.

    Args:
        accuracy: Top-1 accuracy under attack.
        overlap: The share of the clean top three classes that is still in the top three.
    """

    kept: int
    accuracy: dict[str, list[float]]
    overlap: dict[str, list[float]]
    examples: list[Example]


def on_device_test(files: Sequence[Exported], sample: Sample, examples: int = 0) -> OnDevice:
    """Attack each model directly, at its own size, and run its file. The `examples` are the first images kept."""

    def logits(inputs: list[Tensor]) -> Tensor:
        return torch.stack([file(images) for file, images in zip(files, inputs, strict=True)])

    attacks = [EightBitAttack(file.graph.classifier, sample) for file in files]
    correct, overlap = ({name: torch.zeros(len(files), dtype=torch.float64) for name in ATTACKS} for _ in range(2))
    kept, shown = 0, list[Example]()
    for batch in sample.batches("Attacking"):
        inputs, labels = [read_for(file.graph.classifier, batch) for file in files], torch.from_numpy(batch.labels)
        clean = logits(inputs)
        right = (clean.argmax(2) == labels).all(0)
        if not right.any():
            continue
        inputs, labels, clean = [images[right] for images in inputs], labels[right], clean[:, right]
        versions = {"clean": inputs}
        for name, steps in ATTACKS.items():
            versions[name] = [attack(images, labels, steps) for attack, images in zip(attacks, inputs, strict=True)]
            attacked = logits(versions[name])
            correct[name] += (attacked.argmax(2) == labels).sum(1)
            overlap[name] += top_three_overlap(clean, attacked).sum(1)
        for row, label in enumerate(labels[: examples - len(shown)].tolist()):
            shown.append(Example(label, {name: [images[row] for images in each] for name, each in versions.items()}))
        kept += len(labels)

    def means(totals: dict[str, Tensor]) -> dict[str, list[float]]:
        return {name: (total / kept).tolist() for name, total in totals.items()} if kept else {}

    return OnDevice(kept, means(correct), means(overlap), shown)


def top_three_overlap(clean: Tensor, attacked: Tensor) -> Tensor:
    """From two sets of logits (..., classes) to the share of top classes that they have in common.

    >>> top_three_overlap(torch.tensor([4.0, 3, 2, 1, 0]), torch.tensor([0.0, 1, 2, 3, 4]))
    tensor(0.3333)
    """
    before, after = (logits.topk(min(3, logits.shape[-1])).indices for logits in (clean, attacked))
    return (before.unsqueeze(-1) == after.unsqueeze(-2)).any(-1).float().mean(-1)
