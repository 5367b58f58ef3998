"""How long an evaluation will take. An attack's length depends on the model, so this is an expectation."""

from math import ceil

from torch import Tensor

from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import ascend
from robustvit.evaluation.measure import CHUNK_IMAGES
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.suites import Cascade, QuerySearch, Round, Suite
from robustvit.evaluation.victim import Victim
from robustvit.models.timing import clock, pass_seconds
from robustvit.seeding import seeded

# Of the images, for a model that has not been probed.
USUAL_STANDING = 0.4
PROBE_STEPS, PROBE_SECONDS = 2, 4
# A round with `within` w meets about this many times w target classes of each standing image.
NEAR_TARGETS = 2.5
# The checks for masked gradients spend this many passes on each of a few standing images of a chunk.
CHECK_PASSES, CHECKED_IMAGES = 225, 8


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
    passes = expected_passes(protocol.suite, total, victim.classes, victim.random, standing, protocol.repeats)
    return a_pass * passes * len({*protocol.curve, threat.eps}) * len(threat.parts())


def expected_passes(
    suite: Suite, images: int, classes: int, random: bool, standing: float = USUAL_STANDING, repeats: int = 1
) -> float:
    """Forward plus backward passes at one eps."""
    draws = suite.draws if random else 1
    # Each candidate is judged. A random model's is judged beside the example held, and scored afresh if it wins.
    judging = 2.5 * draws if random else 1
    each = 0.0
    for attack in suite.attacks:
        if isinstance(attack, Cascade):
            first, *later = attack.random_rounds if random else attack.rounds
            each += (1 + standing) / 2 * _round_passes(first, classes, random, judging)
            each += standing * sum(_round_passes(stage, classes, random, judging) for stage in later)
        elif not isinstance(attack, QuerySearch):
            each += attack.passes(classes, random, standing) + 1 + judging
    checked = min(standing * images, CHECKED_IMAGES * ceil(images / CHUNK_IMAGES)) if suite.attacks else 0
    return images * (draws * (1 + random) + repeats * each) + CHECK_PASSES * checked


def _round_passes(stage: Round, classes: int, random: bool, judging: float) -> float:
    targets = float(min(stage.rivals, classes - 1, 9) if stage.loss == "targeted" else 1)
    if stage.within is not None:
        targets = min(targets, NEAR_TARGETS * stage.within)
    return targets * (2 * stage.steps + 1) * (stage.draws if random else 1) + min(targets, 1) * judging
