"""What may be ranked together. Every table, chart and verdict of the page groups its evaluations by this one key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from robustvit.results.report import Report
from robustvit.threats import Ball, Threat, Union
from robustvit.threats.fraction import Fraction

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
_MEANINGS = {
    "linf": "every colour value may change by up to {eps}, on a scale of 0 to 1",
    "l2": "the change may be spread in any way, up to a Euclidean length of {eps} over all colour values, each 0 to 1",
    "l1": "the changes of all colour values, each 0 to 1, may add up to {eps}, so that a few can change a lot",
    "patch": "one square of {number:g} x {number:g} pixels may be replaced by anything, anywhere, like a sticker",
}


class Conditions(NamedTuple):
    """Two figures may be ranked only if their conditions are equal. Equal words mean equal things within a page.

    Whatever else makes figures unlike belongs here as a further field. It then splits every table, chart and verdict,
    and shows in their titles.
    """

    threat: Threat | None
    data: str
    images: str
    suite: str
    attacker: str = ""

    def __str__(self) -> str:
        parts = self.threat, self.attacker, self.data, self.images, f"suite {self.suite}" if self.suite else ""
        return ", ".join(str(part) for part in parts if part)

    def without(self, *fields: str) -> "Conditions":
        """The key of a group within which these differ, such as a table with a column for each suite."""
        blanks: dict[str, Any] = dict.fromkeys(fields)
        return self._replace(**blanks)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def canonical(threat: Threat) -> Threat:
    """One spelling of each threat: the order of a union's members means nothing."""
    if not isinstance(threat, Union):
        return threat
    return Union(*sorted(threat.parts(), key=str), resolution=threat.resolution)


def at_any_eps(threat: Threat) -> Threat:
    """The same for all threats that differ by their eps alone. A mask, or other members, make another threat."""
    # A union's eps multiplies those of its members.
    return canonical(replace(threat, eps=1 if isinstance(threat, Union) else 0))


def threat_without_eps(threat: Threat) -> str:
    """As `str(threat)`, without the eps."""
    words = f"multiples of {threat.budget}" if isinstance(threat, Union) else threat.title
    if isinstance(threat, Ball) and threat.mask:
        words += f" within {threat.mask}"
    return f"{words} at {threat.resolution} px" if threat.resolution else words


def meaning(threat: Threat) -> str:
    """What the attacker may do, for a reader who is new to the field."""
    allowed = [_allowed(part) for part in threat.parts()]
    if len(allowed) > 1:
        return f"The attacker picks whichever works on each image: {'; or '.join(allowed)}."
    return f"Here {allowed[0]}."


def attacker_meaning(report: Report) -> str:
    """What is unusual about the attacker, for the same reader."""
    sentences = []
    if report.access:
        sentences.append("The attacker can only send images to the model. One who has the model itself breaks more.")
    if report.target is not None:
        sentences.append(f"An image counts as broken only if it is taken for {report.target}.")
    if report.multi_label:
        sentences.append("An image counts as broken if any label that was right can be flipped.")
    return " ".join(sentences)


def _allowed(threat: Threat) -> str:
    words = _MEANINGS.get(threat.norm, "a change may be of up to {eps} in the measure {title}")
    words = words.format(eps=Fraction(threat.eps), number=threat.eps, title=threat.title)
    return f"{words}, but only where the mask is white" if isinstance(threat, Ball) and threat.mask else words
