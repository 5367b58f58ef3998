"""Checks for masked gradients (Athalye et al. 2018, Carlini et al. 2019), and what the user is told of each."""

from collections import Counter

import torch
from torch import Tensor

from robustvit.attacks.margin import climb, margin
from robustvit.attacks.pgd import Model, ascend, input_gradient
from robustvit.attacks.quantised import is_quantised
from robustvit.attacks.randomness import with_fixed_noise
from robustvit.attacks.square import square_search
from robustvit.attacks.surrogates import inner_network
from robustvit.evaluation.judge import Judge
from robustvit.threats import Threat

ADVICE = {
    "random": "The model is random. Accuracy is the mean over fresh draws that no attack saw.",
    "lucky": "This suite's attacks can stop at one lucky draw of a random model, and so overstate its robustness. "
    "Use suite adaptive.",
    "probabilities": "The model returns probabilities, not logits, which can mask gradients. "
    "Their logarithm was attacked instead.",
    "squashed": "The model's outputs look like those of a sigmoid or a tanh, not like logits, which can mask "
    "gradients. They were attacked through that function's inverse.",
    "flat": "The model's outputs all lie within 1 of each other, where attacks on cross-entropy, such as PGD, are "
    "weak. An attack on the margin broke more images, and counts in the robust accuracy. Use suite adaptive.",
    "batch": "The model's answer for an image depends on the rest of its batch, as with batch statistics in eval mode "
    "or a softmax over the wrong axis. The figures hold only for this batch size and this order of images, and an "
    "attacker who also controls the batch may do better.",
    "adapts": "The model changes itself when it is called. Every call started from the state that it was given in, so "
    "the figures say nothing of what it becomes over many batches.",
    "quantised": "The model has int8 layers, which mask gradients. Suite adaptive attacks them in floating point.",
    "one-sided": "The model's single output always lay between 0 and 1, and was read as a logit, so every image got "
    "class 1. If it is a probability, remove the sigmoid.",
    "saturated": "The logits are so large that the gradient of cross-entropy vanishes, which masks gradients from "
    "attacks such as PGD. Margin losses, as in suite adaptive, are not affected.",
    "no gradient": "Gradients are masked: they are zero, missing or not finite, as after rounding or detaching the "
    "input.",
    "wrong gradient": "Gradients are masked: they do not predict how the output changes over one grey level.",
    "one step": "One gradient step beat ten, a sign of masked gradients.",
    "huge eps": "Gradient attacks failed even when allowed to repaint the image, a sign of masked gradients.",
    "black box": "Random search beat the gradient attacks, a sign of masked gradients.",
    "transfer": "Examples made on the network inside the model beat those made on the whole, a sign of masked "
    "gradients.",
    "not converged": "The longest attacks still broke new images, so more steps might lower the accuracy further.",
    "escalated": "Pass-through-gradient, transfer and black-box attacks were added where the model allowed them. "
    "An attack written for this defence may still do better.",
    "unrepaired": "No sound gradient could be found, so the robust accuracy rests on random search and is probably too "
    "high. If the model is a converted copy, evaluate its source, and try those examples on the copy.",
}
UNSOUND_GRADIENTS = {"no gradient", "wrong gradient", "quantised"}
MASKING = UNSOUND_GRADIENTS | {"one step", "huge eps", "black box", "transfer", "not converged"}
# These bear on clean accuracy too.
WITHOUT_ATTACKS = {"random", "one-sided", "batch", "adapts"}

PROBE_IMAGES = 16
SEARCH_IMAGES, SEARCH_QUERIES = 8, 100
# A sign counts once this many of those images show it.
TELLING_COUNTS = {"one step": 5, "huge eps": 5, "transfer": 5, "black box": 2}
# exp(-margin) is zero in fp32 from about here.
SATURATING_MARGIN = 100
# With logits this near to each other, cross-entropy pushes towards all rivals alike, and not towards the nearest.
FLAT_RANGE = 1.0
# The measured change of the margin over the predicted one. Curvature alone keeps its median inside this range.
HONEST_SLOPE = (0.05, 4.0)
# One attack beats another if it gains this much more margin.
CLEAR_WIN = 0.02


def inspect_outputs(judge: Judge) -> set[str]:
    """What the model and its clean logits show."""
    victim, logits = judge.victim, judge.clean_logits
    top_two = logits.topk(2).values
    signs = {
        "random": victim.random,
        "probabilities": victim.squash == "softmax",
        "squashed": victim.squash in ("sigmoid", "tanh"),
        "batch": victim.runner.batch_dependent,
        "adapts": victim.runner.adapts,
        "quantised": is_quantised(victim.model),
        "one-sided": logits.shape[1] == 2
        and bool((logits[:, 0] == 0).all() & (logits >= 0).all() & (logits <= 1).all()),
        "saturated": _share(top_two[:, 0] - top_two[:, 1] > SATURATING_MARGIN) > 0.1,
    }
    return {name for name, seen in signs.items() if seen}


def inspect_gradients(model: Model, judge: Judge) -> set[str]:
    """Whether `model`, the victim or a surrogate of it, has gradients that agree with its outputs."""
    count = min(PROBE_IMAGES, judge.victim.batch_size)
    images, labels = judge.images[:count], judge.clean_logits[:count].argmax(1)
    model = with_fixed_noise(model)
    gradient = input_gradient(model, images, labels, margin)
    if _share(~gradient.isfinite().flatten(1).all(1) | ~gradient.flatten(1).any(1)) > 0.1:
        return {"no gradient"}

    before = margin(model(images), labels)
    if judge.victim.random and not torch.allclose(before, margin(model(images), labels)):
        return set()  # Noise from a generator of the model's own would drown the change.
    moved = (images + gradient.sign() / 255).clamp(0, 1)
    predicted = (gradient * (moved - images)).flatten(1).sum(1)
    slope = ((margin(model(moved), labels) - before) / predicted).nanmedian()
    return {"wrong gradient"} if slope < HONEST_SLOPE[0] or slope > HONEST_SLOPE[1] else set()


def challenge_flat_outputs(judge: Judge) -> set[str]:
    """Where the logits are too flat for cross-entropy, attack the survivors' margins, which have no scale."""
    low, high = judge.clean_logits.aminmax(dim=1)
    index, victim = judge.open.nonzero().squeeze(1), judge.victim
    if not len(index) or (high - low).max() > FLAT_RANGE:
        return set()
    images, labels = judge.images[index], judge.labels[index]
    found, _ = climb(
        victim, images, labels, judge.threat.of(index), start=images, steps=10, batch_size=victim.batch_size
    )
    judge.offer("margin", found, index)
    return set() if judge.open[index].all() else {"flat"}


def challenge_survivors(judge: Judge) -> set[str]:
    """Try, on a few survivors, what cannot work if the gradient attacks did their job."""
    survivors = (judge.open & (judge.margins < 0)).nonzero().squeeze(1)
    # Spread from the nearest to breaking to the furthest, since masking hides how near an image is.
    ranked = survivors[judge.margins[survivors].argsort(descending=True)]
    index = ranked[:: max(1, len(ranked) // SEARCH_IMAGES)][:SEARCH_IMAGES]
    batches = index.split(judge.victim.batch_size) if len(index) else ()
    counts = sum((_challenge(judge, batch) for batch in batches), Counter[str]())
    signs = {name for name, count in counts.items() if count >= TELLING_COUNTS[name]}
    if not judge.threat.is_connected:
        return signs - {"black box"}
    # One image is proof enough, if the search has broken it.
    return signs if judge.open[index].all() else signs | {"black box"}


def _challenge(judge: Judge, index: Tensor) -> Counter[str]:
    """On how many of these images each sign shows."""
    images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
    model = with_fixed_noise(judge.victim)

    def reached(examples: Tensor) -> Tensor:
        return margin(model(examples), labels)

    def plain_steps(steps: int, size: float) -> Tensor:
        return reached(ascend(model, images, labels, threat, start=images, steps=steps, step_size=size, loss=margin))

    def climbed(source: Model, ball: Threat = threat, first_step: float = 2) -> Tensor:
        count = len(index)
        found, _ = climb(source, images, labels, ball, start=images, steps=10, batch_size=count, first_step=first_step)
        return reached(found)

    def wins(challenger: Tensor, holder: Tensor) -> int:
        return int((challenger - holder > CLEAR_WIN * (holder - clean).abs() + 1e-3 * clean.abs()).sum())

    clean, direct = reached(images), climbed(model)
    searched = square_search(model, images, labels, threat, SEARCH_QUERIES, stop_early=False)
    counts = Counter[str]()
    counts["one step"] = wins(plain_steps(1, threat.eps), plain_steps(10, threat.eps / 4))
    counts["huge eps"] = int((climbed(model, threat.widest(images), first_step=0.5) <= 0).sum())
    counts["black box"] = wins(reached(searched), torch.maximum(reached(judge.worst[index]), direct))
    if judge.victim.can_differentiate(inner_network, images):
        counts["transfer"] = wins(climbed(judge.victim.through(inner_network)), direct)
    judge.offer("black-box", searched, index)
    return counts


def _share(flags: Tensor) -> float:
    return flags.float().mean().item()
