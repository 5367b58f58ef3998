"""How long an evaluation will take. An attack's length depends on the model, so this is an expectation."""

from torch import Tensor

from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import ascend
from robustvit.evaluation.measure import Protocol
from robustvit.evaluation.suites import Cascade, Round, Suite
from robustvit.evaluation.victim import Victim
from robustvit.models.timing import clock, pass_seconds
from robustvit.seeding import seeded

# Of the images, for a model that has not been probed.
USUAL_STANDING = 0.4
PROBE_STEPS, PROBE_SECONDS = 2, 4
# A round with `within` w meets about this many times w rivals of each standing image.
NEAR_RIVALS = 2.5
# Spent once in each chunk, on the checks for masked gradients.
CHECK_PASSES = 1800


class Estimated(Exception):
    """Ends a dry run. Its text is the estimate."""


def evaluation_seconds(victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor, total: int) -> float:
    """For `total` images like these, of which a few seconds' worth are probed."""
    threat = protocol.threat
    images, labels = images.to(victim.device), labels.to(victim.device)
    with seeded(protocol.seed):
        count = max(2, int(PROBE_SECONDS / (2 * PROBE_STEPS + 1) / pass_seconds(victim, images[:4])))
        images, labels, started = images[:count], labels[:count], clock(victim.device)
        size = 1.5 * threat.eps / PROBE_STEPS
        found = ascend(
            victim,
            images,
            labels,
            threat.of(slice(len(images))),
            start=images,
            steps=PROBE_STEPS,
            step_size=size,
            loss=margin,
        )
        standing = (margin(victim.draw(found)[0], labels) < 0).float().mean().item()
    a_pass = (clock(victim.device) - started) / (2 * PROBE_STEPS + 1) / len(images)
    return a_pass * protocol_passes(victim, protocol, total, standing)


def protocol_passes(victim: Victim, protocol: Protocol, images: int, standing: float) -> float:
    """At every eps, and within every part of the threat."""
    passes = expected_passes(protocol.suite, images, victim.classes, victim.random, standing, protocol.repeats)
    return passes * len({*protocol.curve, protocol.threat.eps}) * len(protocol.threat.parts())


def expected_passes(
    suite: Suite, images: int, classes: int, random: bool, standing: float = USUAL_STANDING, repeats: int = 1
) -> float:
    """Forward plus backward passes at one eps."""
    draws = suite.draws if random else 1
    # Each candidate is judged. A random model's is judged beside the example held, and scored afresh if it wins.
    judging = 2.5 * draws if random else 1
    each, checks = 0.0, 0
    for attack in suite.attacks:
        if isinstance(attack, Cascade):
            first, *later = attack.random_rounds if random else attack.rounds
            each += (1 + standing) / 2 * _round_passes(first, classes, random, judging)
            each += standing * sum(_round_passes(stage, classes, random, judging) for stage in later)
            checks += CHECK_PASSES * -(-images // 1000)
        else:
            each += attack.passes(classes, random, standing) + 1 + judging
    return images * (draws * (1 + random) + repeats * each) + repeats * checks


def _round_passes(stage: Round, classes: int, random: bool, judging: float) -> float:
    climbs = float(min(stage.rivals, classes - 1, 9) if stage.loss == "targeted" else 1)
    if stage.within is not None:
        climbs = min(climbs, NEAR_RIVALS * stage.within)
    return climbs * (2 * stage.steps + 1) * (stage.draws if random else 1) + min(climbs, 1) * judging
