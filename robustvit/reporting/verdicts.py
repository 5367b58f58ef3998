"""Which model is best under each threat, and whether the difference is real."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from robustvit.errors import InputError
from robustvit.reporting.conditions import Conditions, grouped
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, MAJORITY, RIGHT_AND_STANDING, ROBUST
from robustvit.reporting.seeds import SeedGroup, difference_of, seed_groups
from robustvit.reporting.suites import STRONG
from robustvit.results.comparison import read_result


@dataclass(frozen=True)
class Ranking:
    """The models that were measured under the same conditions, the most robust first.

    Attributes:
        inconclusive: Those that have no figure, and so no rank.
        other_suites: The evaluations of the same images and threat by other suites.
    """

    conditions: Conditions
    ranked: list[SeedGroup]
    inconclusive: list[StoredEvaluation]
    other_suites: list[StoredEvaluation]


def rankings(evaluations: Iterable[StoredEvaluation]) -> list[Ranking]:
    """One for each threat and set of images, by its best suite. A further suite gets one if it met a further model."""
    found, attacked = [], [each for each in evaluations if each.report.threat]
    for group in grouped(attacked, lambda each: each.conditions.without("suite")).values():
        met = set[str]()
        for conditions, members in sorted(grouped(group, lambda each: each.conditions).items(), key=_preference):
            if not met.issuperset(names := [each.name for each in members]):
                met.update(names)
                found.append(_ranking(conditions, members, [each for each in group if each.conditions != conditions]))
    return found


def _preference(item: tuple[Conditions, list[StoredEvaluation]]) -> tuple[int, int, int]:
    first = item[1][0]
    place = STRONG.index(first.suite.title) if first.suite.title in STRONG else len(STRONG)
    return place, -len(item[1]), -first.report.suite_version


def _ranking(conditions: Conditions, members: list[StoredEvaluation], others: list[StoredEvaluation]) -> Ranking:
    # Of a model that was evaluated twice, the lower figure counts, and an inconclusive result is the lowest of all.
    by_name = grouped(members, lambda each: each.name).values()
    lowest = [min(same, key=lambda each: (each.report.conclusive, each.report.robust_accuracy)) for same in by_name]
    ranked = seed_groups(each for each in lowest if each.report.conclusive)
    ranked.sort(key=lambda group: -group.figures[_ranked_by(group)].value)
    return Ranking(conditions, ranked, [each for each in lowest if not each.report.conclusive], others)


def _ranked_by(group: SeedGroup) -> str:
    """A model that never gives the target, or has no label right, withstands every attack."""
    return RIGHT_AND_STANDING if RIGHT_AND_STANDING in group.figures else ROBUST


def verdict(ranking: Ranking) -> tuple[str, list[str]]:
    """A headline, and the sentences that support or limit it."""
    if not ranking.ranked:
        return "No figure: no sound attack could be made.", []
    best, *rest = ranking.ranked
    headline, sentences = _best_against_second(best, rest[0]) if rest else _single_model(best)
    interval, majority = best.figures[_ranked_by(best)].interval, best.figures.get(MAJORITY)
    if majority and interval and interval[0] <= majority.value:
        # A model that ignores the image would otherwise win.
        unbeaten = f"No model clearly beats always predicting the majority class, which keeps {majority.value:.1f}%."
        headline = unbeaten if rest else f"{headline} {unbeaten}"
    return headline, [*sentences, *_caveats(ranking)]


def _single_model(model: SeedGroup) -> tuple[str, list[str]]:
    robust, clean = model.figures[_ranked_by(model)], model.figures[CLEAN]
    low, high = robust.interval or (0, 100)
    name = (
        "robust accuracy" if _ranked_by(model) == ROBUST else "share of images that are right and withstand the attack"
    )
    return f"{model.name} keeps {robust.value:.1f}%.", [
        f"It is the only model with a figure here, and has {clean.value:.1f}% on clean images.",
        f"Its {name} has a 95% interval of {low:.1f}% to {high:.1f}%.",
    ]


def _best_against_second(best: SeedGroup, second: SeedGroup) -> tuple[str, list[str]]:
    key = _ranked_by(best)
    ours, theirs = ([each.figures[key] for each in group.members] for group in (best, second))
    lead = difference_of(ours, theirs, _paired_scores(best, second))
    low, high = lead.interval or (-100, 100)
    return f"{best.name} is best." if low > 0 else "There is no clear winner.", [
        f"{best.name} keeps {best.figures[key].value:.1f}% under attack.",
        f"The next, {second.name}, keeps {second.figures[key].value:.1f}%.",
        f"The difference {'is real' if low > 0 else 'may be chance'}: {lead.value:.1f} points, "
        f"with a 95% interval of {low:+.1f} to {high:+.1f}.",
        f"On clean images they have {best.figures[CLEAN].value:.1f}% and {second.figures[CLEAN].value:.1f}%.",
    ]


def _paired_scores(first: SeedGroup, second: SeedGroup) -> np.ndarray | None:
    """(seeds, images) differences, as `robustvit compare` takes them. None if there are no rows to pair."""
    if len(first.members) != len(second.members):
        return None
    try:
        results = [[read_result(each.folder) for each in group.members] for group in (first, second)]
    except (InputError, OSError):
        return None
    score = attrgetter("robust" if _ranked_by(first) == ROBUST else "right_and_standing")
    ours, theirs = (np.array([list(map(score, each.rows)) for each in seeds]) for seeds in results)
    return ours - theirs


def _caveats(ranking: Ranking) -> Iterator[str]:
    """About the best model's figure."""
    best = ranking.ranked[0]
    if best.members[0].suite.title not in STRONG and not best.members[0].report.access:
        yield f"Suite {ranking.conditions.suite} can overrate a model: run suite adaptive before you quote this."
    key = _ranked_by(best)
    own = {each.name: each.figures[key].value for each in best.members}
    for each in ranking.other_suites:
        if each.name in own and not each.report.conclusive:
            yield f"Under suite {each.conditions.suite}, {each.name} is inconclusive."
        elif each.name in own and each.figures[key].value < own[each.name]:
            yield f"Suite {each.conditions.suite} left {each.name} only {each.figures[key].value:.1f}%."
