"""Decisions other than the highest of all classes. Each is put to the attacks as a choice between two."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from robustvit.evaluation.measure import measure
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.verdict import WARNINGS, model_signs, told
from robustvit.evaluation.victim import Victim
from robustvit.models.outputs import label_pairs
from robustvit.results.rows import LabelRow, Part, Row
from robustvit.seeding import seeded

# As a share of the logits' spread: classes that are this near to the best one also steer a targeted attack.
SOFTNESS = 0.05


def measure_decision(
    victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor, ids: Sequence[str], number: int
) -> tuple[Part, Tensor]:
    """As `measure`, also towards a target, and for (N, labels) of 0 and 1."""
    if labels.ndim == 2:
        return _measure_each_label(victim, protocol, images, labels, ids, number)
    if protocol.target is None:
        return measure(victim, protocol, images, labels, ids, number)
    part, examples = measure(*aimed(victim, protocol, images, labels), ids, number)
    answers = _answers(victim, protocol, images, number).argmax(2)
    right, commonest = (answers == labels).double().mean(0).tolist(), answers.mode(0).values.tolist()
    for row, label, clean, answer in zip(part.rows, labels.tolist(), right, commonest, strict=True):
        row.label, row.clean, row.clean_prediction = label, clean, answer
        row.prediction = protocol.target if row.prediction else answer
    return part, examples


def aimed(
    victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor
) -> tuple[Victim, Protocol, Tensor, Tensor]:
    """With a target, every image is of class 0, which is "anything else", and class 1 is the target."""
    if protocol.target is None:
        return victim, protocol, images, labels
    view = partial(_against_target, target=protocol.target)
    return victim.viewed(view), protocol.viewed(view), images, torch.zeros_like(labels)


def _against_target(logits: Tensor, target: int) -> Tensor:
    others = torch.cat([logits[:, :target], logits[:, target + 1 :]], 1)
    best, fixed = others.amax(1), others.detach()
    # The value is the highest of the others. Its gradient is shared among those near to it, or steps would zigzag.
    spread = (fixed.amax(1, keepdim=True) - fixed.median(1, keepdim=True).values).clamp(1e-12, 1e4)
    shares = (fixed / (SOFTNESS * spread)).softmax(1)
    return torch.stack([best.detach() + (shares * (others - fixed)).sum(1), logits[:, target]], 1)


def one_label(logits: Tensor, label: int) -> Tensor:
    """The view of one of many labels: class 1 is its presence."""
    return label_pairs(logits[:, label])


def _answers(victim: Victim, protocol: Protocol, images: Tensor, number: int) -> Tensor:
    with seeded(protocol.seed_of(number)):
        return victim.draw(images.to(victim.device), protocol.suite.draws if victim.random else 1).cpu()


def _measure_each_label(
    victim: Victim, protocol: Protocol, images: Tensor, truth: Tensor, ids: Sequence[str], number: int
) -> tuple[Part, Tensor]:
    """An image stands if no label that was right can be flipped. Its example is that of the first which can."""
    examples = images.to(victim.device, copy=True)
    rows = [Row(name, -1, 1.0, 1.0 if protocol.suite.attacks else None, -1, 0.0, None) for name in ids]
    whole = Part(rows, 0, told(WARNINGS, model_signs(victim, is_attacked=False)))
    if not protocol.suite.attacks:
        right = ((_answers(victim, protocol, images, number) > 0) == truth).double().mean(0)
        for row, present, shares in zip(rows, truth.tolist(), right.tolist(), strict=True):
            row.clean, row.labels = min(shares), list(map(LabelRow, present, shares))
    for label in range(truth.shape[1] if protocol.suite.attacks else 0):
        view = partial(one_label, label=label)
        part, found = measure(victim.viewed(view), protocol.viewed(view), images, truth[:, label], ids, number)
        whole.warnings += part.warnings
        whole.inconclusive += part.inconclusive
        for position, (row, own) in enumerate(zip(rows, part.rows, strict=True)):
            row.labels.append(LabelRow(own.label, own.clean, own.robust))
            row.clean = min(row.clean, own.clean)
            if own.clean > 0.5 and (own.robust or 0) < (row.robust or 0):
                row.robust, row.distance, row.found_by = own.robust, own.distance, own.found_by
                examples[position] = found[position]
    return whole, examples
