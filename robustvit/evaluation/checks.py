"""Checks for masked gradients (Athalye et al. 2018, Carlini et al. 2019), made on the images that still stand.

Their signs are keys of the messages in `verdict.py`. Every example that a check comes upon is offered to the judge.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from robustvit.attacks.margin import margin
from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.attacks.pgd import ascend
from robustvit.attacks.square import square_search
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.probes import IMAGES, STEPS, Probes, Slope, spread_over
from robustvit.evaluation.surrogates import Surrogate, find_surrogates
from robustvit.evaluation.victim import Victim
from robustvit.threats import Threat

CHALLENGED_IMAGES, ATTACK_STEPS, SEARCH_QUERIES = 8, 10, 100
# One attack beats another on an image if it gains this much more margin.
CLEAR_WIN = 0.02
# The share of its prediction that a step must gain: along the model's own gradient, and along that of stand-ins.
OWN_GAIN, RELAXED_GAIN = 0.5, 0.05
# A model is constant if its margin moves by less than this share. This many images of several classes show it.
CONSTANT_SHARE, CONSTANT_IMAGES = 0.01, 8


@dataclass
class Diagnosis:
    """What the checks found.

    Attributes:
        sound: The model itself or its surrogates, as far as their gradients and scores can guide an attack.
        surrogates: Those that would lead an attack another way than the model itself, sound or not.
    """

    sound: list[Victim]
    signs: set[str] = field(default_factory=set)
    surrogates: list[Surrogate] = field(default_factory=list)

    @property
    def best(self) -> Victim | None:
        """The sound one that gets round the most, short of skipping the preprocessing."""
        skipping = [each.model for each in self.surrogates if each.traced.skip_preprocessing]
        return next((each for each in reversed(self.sound) if each not in skipping), next(iter(self.sound), None))


def diagnose(judge: Judge, challenge: bool = False) -> Diagnosis:
    """With `challenge`, the attacks that only win against masking are tried even on a gradient that looks exact."""
    victim, probes = judge.victim, Probes(judge)
    own = Slope(probes, victim)
    surrogates = find_surrogates(probes, own)
    # If every operator was seen and none hides a gradient, the model's own is exact, whatever rounding makes of it.
    is_plain = any(each.traced.saw_all and each.slope.is_like(own) for each in surrogates)
    is_traced = any(each.traced.saw_all for each in surrogates)
    surrogates = _distinct(surrogates, own)
    if not surrogates and _is_constant(judge, probes, is_plain):
        return Diagnosis([victim])

    exact_at, jumps = None if own.is_missing else own.exact_at(is_traced), probes.jumps_at_boundary(victim)
    found = Diagnosis([])
    if own.is_missing:
        found.signs.add("no gradient")
    elif exact_at is None and not (is_plain and own.points_uphill(OWN_GAIN)):
        found.signs.add("wrong gradient")
    elif jumps:
        found.signs.add("jumps")
    else:
        found.sound.append(victim)
        if challenge or exact_at != STEPS[0]:
            found.signs |= _challenge(judge, probes)
        if any(_beats_own_gradient(judge, probes, each, challenge) for each in surrogates):
            found.signs.add("transfer")

    # Skipping an ordinary preprocessing, such as a crop, changes the gradient too, and is no reason to escalate.
    if found.signs or not all(each.traced.skip_preprocessing for each in surrogates):
        found.surrogates = surrogates
        found.sound += [each.model for each in surrogates if _is_sound(each, jumps)]
    return found


def sound_gradient(judge: Judge) -> Victim | None:
    """The model or a surrogate, for an attack that has no checks of its own. None if no gradient is sound."""
    return diagnose(judge).best if judge.standing.any() else judge.victim


def _distinct(surrogates: list[Surrogate], own: Slope) -> list[Surrogate]:
    kept: list[Surrogate] = []
    for each in surrogates:
        is_known = each.slope.is_like(own) or any(each.slope.is_like(other.slope) for other in kept)
        if not is_known and each.slope.gradient.nan_to_num(0, 0, 0).any():
            kept.append(each)
    return kept


def _is_sound(surrogate: Surrogate, output_jumps: bool) -> bool:
    """Stand-ins are trusted if they lead uphill. A gradient that leaves out part of the model must be nearly exact."""
    slope, traced = surrogate.slope, surrogate.traced
    if slope.is_missing or (output_jumps and not traced.heads):
        return False
    return slope.exact_at(traced.saw_all) is not None or (traced.saw_all and slope.points_uphill(RELAXED_GAIN))


def _is_constant(judge: Judge, probes: Probes, is_plain: bool) -> bool:
    """Then no gradient is the right gradient. One answer to images of one class shows nothing of a sealed model."""
    is_telling = len(judge.images) >= CONSTANT_IMAGES and len(judge.labels.unique()) > 1
    if len(probes.near) or not (is_plain or is_telling):
        return False
    logits = torch.cat([judge.clean_logits, judge.victim(torch.cat([probes.points, probes.others]))])
    low, high = margin(logits, logits[:1].argmax(1)).nan_to_num(0).aminmax()
    return bool(high - low <= CONSTANT_SHARE * -high)


class _Contest:
    """Short attacks on a few standing images, which all meet the same noise of a random model."""

    def __init__(self, judge: Judge, probes: Probes, count: int) -> None:
        self.judge, self.probes, self.index = judge, probes, spread_over(judge, count)
        self.images, self.labels = judge.images[self.index], judge.labels[self.index]
        self.threat, self.model = judge.threat.of(self.index), probes.fixed(judge.victim)
        self.clean = self.reached(self.images)

    def reached(self, examples: Tensor, offer_as: str | None = None) -> Tensor:
        if offer_as:
            self.judge.offer(offer_as, examples, self.index)
        return margin(self.model(examples), self.labels)

    def gradient_attack(self, source: Victim, threat: Threat | None = None, **options: Any) -> Tensor:
        model, threat = self.probes.fixed(source), threat or self.threat
        options |= {"start": self.images, "steps": ATTACK_STEPS, "batch_size": source.batch_size}
        return momentum_pgd(model, self.images, self.labels, threat, **options)[0]

    def plain_steps(self, steps: int, size: float) -> Tensor:
        def attack(batch: Tensor) -> Tensor:
            images, labels, threat = self.images[batch], self.labels[batch], self.threat.of(batch)
            return ascend(self.model, images, labels, threat, start=images, steps=steps, step_size=size, loss=margin)

        return torch.cat([attack(batch) for batch in torch.arange(len(self.index)).split(self.judge.victim.batch_size)])

    def wins(self, challenger: Tensor, holder: Tensor) -> int:
        return int((challenger - holder > CLEAR_WIN * (holder - self.clean).abs() + 1e-3 * self.clean.abs()).sum())


def _challenge(judge: Judge, probes: Probes) -> set[str]:
    """Try what cannot work if the gradient attacks did their job."""
    contest, most = _Contest(judge, probes, CHALLENGED_IMAGES), CHALLENGED_IMAGES // 2 + 1
    model, images, labels, threat = contest.model, contest.images, contest.labels, contest.threat
    one_step = contest.reached(contest.plain_steps(1, threat.eps), "margin")
    ten_steps = contest.reached(contest.plain_steps(ATTACK_STEPS, threat.eps / 4), "margin")
    direct = contest.reached(contest.gradient_attack(judge.victim), "margin").maximum(
        contest.reached(judge.worst[contest.index])
    )

    # Within this threat lies a grey image, so wherever that is misclassified there is an example to be found.
    widest = threat.widest(images)
    has_example = contest.reached(widest.project(torch.full_like(images, 0.5), images)) > 0
    unbounded = contest.gradient_attack(judge.victim, widest, first_step=0.5, stop_early=not judge.victim.random)
    missed = has_example & (contest.reached(unbounded) <= 0)

    were_open = judge.open[contest.index]
    searched = contest.reached(square_search(model, images, labels, threat, SEARCH_QUERIES, False), "black-box")
    # Random search can move a patch, and gradients cannot.
    search_wins = contest.wins(searched, direct) >= 2 or bool((were_open & ~judge.open[contest.index]).any())
    signs = {
        "one step": contest.wins(one_step, ten_steps) >= most,
        "huge eps": int(missed.sum()) >= most,
        "black box": search_wins and threat.is_connected,
    }
    return {name for name, seen in signs.items() if seen}


def _beats_own_gradient(judge: Judge, probes: Probes, surrogate: Surrogate, sample: bool) -> bool:
    """Whether a short attack through it gains more on most images, or breaks two that the model's gradient cannot."""
    if not judge.standing.any():
        return False
    # With no escalation to follow, this is the only attack through a cut graph, so it takes every image.
    contest = _Contest(judge, probes, IMAGES if sample or surrogate.traced.skip_preprocessing else len(judge.images))
    own = contest.reached(contest.gradient_attack(judge.victim), "margin")
    theirs = contest.reached(contest.gradient_attack(surrogate.model), surrogate.stage)
    return contest.wins(theirs, own) > max(1, len(own) / 2) or int(((theirs > 0) & (own <= 0)).sum()) >= 2
