"""What the user is told. A warning leaves the figure sound, and anything that would not makes it inconclusive."""

from robustvit.evaluation.oracle import Oracle
from robustvit.evaluation.victim import Victim

_SEALED = (
    "If part of the model runs outside torch, as in NumPy or another runtime, evaluate a version of it in torch. "
    "Otherwise write an attack for this defence, and read its own figure in a suite of your own."
)
WARNINGS = {
    "random": "The model is random. Accuracy is the mean over fresh draws that no attack saw.",
    "batch": "The model's answer for an image depends on the rest of its batch, as with batch statistics in eval mode "
    "or a softmax over the wrong axis. Its clean accuracy is that in batches of this size, in this order.",
    "adapts": "The model changes itself when it is called. Every call started from the state that it was given in, and "
    "the figures are for that state.",
    "probabilities": "The model returns probabilities, which can mask gradients. The logits behind them were attacked.",
    "squashed": "The model ends in a sigmoid or a tanh, which can mask gradients. What goes into it was attacked.",
    "flat": "The model's outputs all lie within 1 of each other, where attacks on cross-entropy, such as PGD, are "
    "weak. An attack on the margin broke more images, and counts in the robust accuracy.",
    "saturated": "The logits are so large that the gradient of cross-entropy vanishes, which hinders attacks such as "
    "PGD. An attack on the margin broke more images, and counts in the robust accuracy.",
    "no gradient": "Gradients are masked: they are zero, missing or not finite, as after rounding, int8 layers or an "
    "argmax.",
    "wrong gradient": "Gradients are masked: they do not predict how the output changes.",
    "jumps": "Gradients are masked: the outputs jump at the decision boundary, and do not show the way to it.",
    "one step": "One gradient step beat ten, a sign of masked gradients.",
    "huge eps": "Gradient attacks failed even when allowed to repaint the image, a sign of masked gradients.",
    "black box": "Random search beat the gradient attacks on some images, a sign of masked gradients.",
    "transfer": "Examples made on a surrogate beat those made with the model's own gradient, which is masked.",
    "escalated": "Attacks through surrogates and random search were added, as far as the model allowed them.",
}
INCONCLUSIVE = {
    "no sound gradient": "Neither the model nor a surrogate with smooth stand-ins for its steps gave a gradient that "
    f"leads to its decision boundary, and random search alone proves little. {_SEALED}",
    "random search won": "Random search broke many images that had withstood every gradient attack, so the gradients "
    f"mislead and more images may fall. {_SEALED}",
    "not converged": "The random restarts were still breaking images when they reached their limit. Run suite adaptive "
    "with --repeats, or a suite of your own with longer rounds.",
    "weak rounds": "The checks' short attacks broke several of the few images that they tried, so this suite's rounds "
    "are too weak for the model. Give them more steps, or use suite adaptive.",
    "masked": "Gradients are masked, and this suite has no attack that gets round them. Use suite adaptive.",
    "no eot": "The model is random, and this suite's attacks can stop at one lucky draw, which overstates robustness. "
    "Use suite adaptive, which averages over the draws.",
    "attacked in batches": "The model's answers depend on the rest of its batch, so an example that was made in one "
    "batch says little about another. Give its normalisation layers running statistics, and take a softmax over the "
    "classes.",
    "varying": "The model gave one image different answers. A search is misled by noise that an attacker could average "
    "away, so more images may fall. Evaluate it with its randomness off, or as a module with no access given.",
    "flat scores": "For some images most changes left the scores exactly as they were, as after rounding, so they "
    "could not guide the search. Give unrounded scores, or attack in linf or l2, where the answer alone is enough.",
    "no start": "An attacker who sees labels needs an image that gets another answer to start from, and for many "
    "none was found. Add images that the model gives other answers, or with a target some of that class.",
    "outside": "None of this suite's attacks stayed within the threat, so they do not test it. Their own figures are "
    "for the images as they made them. Add an attack within the threat, or raise eps.",
}
MASKED_SMOOTHING = (
    "Neither the model nor a surrogate with smooth stand-ins for its steps gave a sound gradient, so the smoothed "
    "model could not be attacked. The proofs hold. To get the attacked accuracy, certify a version of the model that "
    "runs in torch throughout."
)


def model_signs(victim: Victim, is_attacked: bool) -> set[str]:
    """What is known of the model before any attack."""
    if isinstance(victim, Oracle):
        return {"varying"} if victim.varies and is_attacked else set()
    signs = {
        "random": victim.random,
        "batch": victim.batch_dependent,
        "adapts": victim.batched.adapts,
        "attacked in batches": is_attacked and victim.batch_dependent,
        "probabilities": is_attacked and victim.reader.kind == "probabilities" and victim.differentiable,
        "squashed": is_attacked and victim.reader.kind in ("sigmoid", "logsigmoid", "tanh"),
    }
    return {name for name, seen in signs.items() if seen}


def told(messages: dict[str, str], signs: set[str]) -> list[str]:
    return [text for sign, text in messages.items() if sign in signs]
