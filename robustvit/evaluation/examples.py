"""Making adversarial examples strong enough to be used elsewhere. No figure depends on this."""

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, climb
from robustvit.attacks.pgd import cross_entropy
from robustvit.evaluation.victim import Victim
from robustvit.threats import Threat


def strengthen(victim: Victim, threat: Threat, images: Tensor, labels: Tensor, examples: Tensor) -> Tensor:
    """The examples, with those that are misclassified pushed on to the highest loss within the threat."""
    images, labels, examples = images.to(victim.device), labels.to(victim.device), examples.to(victim.device).clone()
    index = clearly_wrong(victim.draw(examples)[0], labels).nonzero().squeeze(1)
    if len(index):
        aim = {"steps": 10, "batch_size": victim.batch_size, "loss": cross_entropy}
        found, logits = climb(victim, images[index], labels[index], threat.of(index), start=examples[index], **aim)
        examples[index] = torch.where(clearly_wrong(logits, labels[index]).view(-1, 1, 1, 1), found, examples[index])
    return examples
