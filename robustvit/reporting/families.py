"""Runs that differ only by their seed, as one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from robustvit.config.bundle import RECORDED
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, EVERY_DRAW, ROBUST
from robustvit.reporting.seeds import mean_of
from robustvit.reporting.tables import Measured


class Family(NamedTuple):
    """Evaluations under the same conditions, in the order of their runs' seeds, and their mean figures."""

    name: str
    members: list[StoredEvaluation]
    figures: dict[str, Measured]


def families(evaluations: Iterable[StoredEvaluation]) -> list[Family]:
    """Whatever has no other seeds, or no figure to average, is a family of one."""
    found = defaultdict[object, dict[int, StoredEvaluation]](dict)
    for each in evaluations:
        record = each.run.record if each.run else None
        # Objects that were given in Python can differ in ways that no config shows.
        if record and record.finished and not record.from_python and each.report.conclusive:
            seeds = found[record.settings_sha256, each.variant, each.conditions, each.is_recorded]
            if seeds.setdefault(record.seed, each) is each:
                continue
        found[each.path][0] = each
    return [_family([seeds[seed] for seed in sorted(seeds)]) for seeds in found.values()]


def _family(members: list[StoredEvaluation]) -> Family:
    first, *others = members
    if not others:
        return Family(first.name, members, first.figures)
    # Named after one run, whose name no other row has.
    name, mark, _ = first.name.partition(f" {RECORDED}")
    name += f" and {len(others)} other {'seed' if len(others) == 1 else 'seeds'}{mark}"
    figures = {key: mean_of([each.figures[key] for each in members]) for key in (CLEAN, ROBUST)}
    if any(EVERY_DRAW in each.figures for each in members):
        # A report leaves it out where it is the robust accuracy.
        figures[EVERY_DRAW] = mean_of([each.figures.get(EVERY_DRAW, each.figures[ROBUST]) for each in members])
    return Family(name, members, first.figures | figures)
