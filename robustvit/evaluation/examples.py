"""Making adversarial examples strong enough to be used elsewhere. No figure depends on this."""

from functools import partial

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong
from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.attacks.pgd import cross_entropy
from robustvit.evaluation.checks import ATTACK_STEPS, sound_gradient
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.victim import Victim
from robustvit.threats import Threat

# Of a random model, behind each gradient and each verdict.
GRADIENT_DRAWS, JUDGING_DRAWS = 2, 20


def strengthen(victim: Victim, threat: Threat, images: Tensor, labels: Tensor, examples: Tensor) -> Tensor:
    """The examples, with the misclassified ones pushed on to the highest loss within the threat.

    An evaluation leaves an image as soon as it is misclassified, and a point that is barely over one model's boundary
    seldom fools another. Every image keeps its verdict.
    """
    images, labels, examples = (each.to(victim.device, copy=True) for each in (images, labels, examples))
    judge = Judge(victim, images, labels, threat, JUDGING_DRAWS)
    index = clearly_wrong(victim.draw(examples, judge.draws), labels).all(0).nonzero().squeeze(1)
    if not len(index) or not threat.eps or victim.batch_dependent:
        return examples
    victim.progress.stage("strengthening the examples")
    source, labels = sound_gradient(judge) or victim, labels[index]
    highest = cross_entropy(source(examples[index]), labels)
    draws = GRADIENT_DRAWS if victim.random else 1
    attack = partial(momentum_pgd, steps=ATTACK_STEPS, batch_size=source.batch_size, loss=cross_entropy, draws=draws)
    for part in threat.parts():
        with judge.within(part):
            start = judge.admit(examples[index], index)
            found, logits = attack(source, images[index], labels, part.of(index), start=start)
            found, losses = judge.admit(found, index), cross_entropy(logits, labels)
        better = (losses > highest) & clearly_wrong(victim.draw(found, judge.draws), labels).all(0)
        examples[index[better]], highest = found[better], torch.where(better, losses, highest)
    return examples
