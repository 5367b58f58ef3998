"""The Lightweight paper's on-device test (its Figure 13), on the files that go to the phone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.export.formats import Exported
from robustvit.export.trial import FileAttack, Trial

ATTACKS = {"FGSM": 1, "PGD-5": 5}


@dataclass(frozen=True)
class Example:
    """An image (3, H, W), and for each attack what it made of that image against each model."""

    label: int
    clean: Tensor
    attacked: dict[str, list[Tensor]]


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


def on_device_test(models: Sequence[Exported], trial: Trial, examples: int = 0) -> OnDevice:
    """Attack each model directly, and run its exported file. The `examples` are the first images kept, unselected."""
    attacks = [FileAttack(model.graph, trial) for model in models]
    totals = {name: torch.zeros(2, len(models), dtype=torch.float64) for name in ATTACKS}
    kept, shown = 0, list[Example]()
    for images, labels in trial.batches("On-device test"):
        clean = torch.stack([model(images) for model in models])
        right = (clean.argmax(2) == labels).all(0)
        if not right.any():
            continue
        images, labels, clean = images[right], labels[right], clean[:, right]
        attacked = {name: [attack(images, labels, steps) for attack in attacks] for name, steps in ATTACKS.items()}
        for name, batches in attacked.items():
            logits = torch.stack([model(batch) for model, batch in zip(models, batches, strict=True)])
            totals[name] += torch.stack([logits.argmax(2) == labels, top_three_overlap(clean, logits)]).sum(2)
        for row in range(min(len(labels), examples - len(shown))):
            versions = {name: [batch[row] for batch in batches] for name, batches in attacked.items()}
            shown.append(Example(int(labels[row]), images[row], versions))
        kept += len(labels)
    accuracy, overlap = (
        {name: (total[row] / kept).tolist() for name, total in totals.items() if kept} for row in (0, 1)
    )
    return OnDevice(kept, accuracy, overlap, shown)


def top_three_overlap(clean: Tensor, attacked: Tensor) -> Tensor:
    """From two sets of logits (..., classes) to the share of top classes that they have in common.

    >>> top_three_overlap(torch.tensor([4.0, 3, 2, 1, 0]), torch.tensor([0.0, 1, 2, 3, 4]))
    tensor(0.3333)
    """
    before, after = (logits.topk(min(3, logits.shape[-1])).indices for logits in (clean, attacked))
    return (before.unsqueeze(-1) == after.unsqueeze(-2)).any(-1).float().mean(-1)
