"""The reference AutoAttack (Croce and Hein 2020), through pyautoattack."""

import sys

import torch
from torch import Tensor, nn

from robustvit.attacks.pgd import Model
from robustvit.seeding import new_seed
from robustvit.threats import Threat


class AsModule(nn.Module):
    """A function as the module that attack libraries ask for. Their calls to `train()` end here."""

    def __init__(self, model: Model, device: torch.device) -> None:
        super().__init__()
        self.call = lambda images: model(images)
        # torchattacks takes its device from the first parameter.
        self.anchor = nn.Parameter(torch.empty(0, device=device), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.call(images)


def _unusable(random: bool, classes: int) -> str | None:
    """The DLR loss reads the three largest logits, and its targeted form four."""
    if random:
        return "apgd-dlr" if classes < 3 else None
    return "apgd-t" if classes < 4 else None


def qualifier(random: bool, classes: int) -> str:
    """What must follow the name AutoAttack for such a model.

    >>> qualifier(False, 10), qualifier(True, 2)
    ('', ' (rand, without DLR)')
    """
    notes = ["rand"] if random else []
    if _unusable(random, classes):
        notes.append("without DLR")
    return f" ({', '.join(notes)})" if notes else ""


def autoattack(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, *, random: bool, classes: int, batch_size: int
) -> Tensor:
    """Version `rand` for a random model, else `standard`. It reseeds the global generator."""
    from pyautoattack import AutoAttack

    attack = AutoAttack(
        AsModule(model, images.device),
        norm=threat.norm.capitalize(),
        eps=threat.eps,
        version="rand" if random else "standard",
        device=images.device,
        seed=new_seed(),
    )
    attack.attacks_to_run = [name for name in attack.attacks_to_run if name != _unusable(random, classes)]
    for targeted in (attack.apgd_targeted, attack.fab):
        targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
    # One of its checks clears the trace function, which debuggers and coverage rely on.
    tracer = sys.gettrace()
    try:
        return attack.run_standard_evaluation(images, labels, batch_size=batch_size)[0]
    finally:
        sys.settrace(tracer)
