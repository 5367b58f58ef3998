"""What follows the gradient attacks of suites adaptive and distance: the checks, and the attacks that they call for."""

from collections.abc import Iterator
from typing import Protocol

from robustvit.evaluation.checks import diagnose
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.surrogates import PASS_THROUGH, TRANSFER
from robustvit.evaluation.victim import Victim

BLACK_BOX = "black-box"
# With a sound gradient in hand, random search is only a second opinion, and gets this share of its queries.
SECOND_OPINION = 0.1
# A check overrules the attacks if it does better on more than this many images, and more than this share of them.
FEW_IMAGES, FEW_SHARE = 2, 0.02


class Search(Protocol):
    """A suite's attacks, which can be run again on a surrogate.

    Attributes:
        converged: False if the last restarts were still breaking images when they ended.
    """

    converged: bool

    def attack(self, surrogate: Victim, stage: str, may_restart: bool) -> None: ...

    def random_search(self, scores: Victim, queries: int) -> int:
        """Returns the number of images on which it did clearly better than the gradient attacks."""


def escalate(judge: Judge, search: Search, queries: int) -> Iterator[str]:
    """Yields the name of each stage as it ends, and leaves the signs with the judge."""
    if judge.standing.any():
        judge.victim.progress.stage("checks", judge.open)
        were_open = int(judge.open.sum())
        found = diagnose(judge, challenge=True)
        judge.signs |= found.signs
        if found.signs or found.surrogates:
            judge.signs.add("escalated")
            for stage in (PASS_THROUGH, TRANSFER):
                for each in found.surrogates:
                    if each.stage == stage and judge.standing.any():
                        search.attack(each.model, stage, each.model is found.best)
                yield stage
            scores = next((each.model for each in found.surrogates if each.traced.heads), judge.victim)
            wins = search.random_search(scores, max(1, int(SECOND_OPINION * queries)) if found.sound else queries)
            if not found.sound:
                judge.signs.add("no sound gradient")
            elif wins > max(FEW_IMAGES, FEW_SHARE * len(judge.images)):
                judge.signs.add("random search won")
        elif were_open - int(judge.open.sum()) > FEW_IMAGES:
            judge.signs.add("weak rounds")
        if found.sound and not search.converged:
            judge.signs.add("not converged")
    yield BLACK_BOX
