"""Two evaluations side by side, image by image."""

from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from robustvit.errors import InputError
from robustvit.results.report import Interval, Report
from robustvit.results.rows import Row
from robustvit.results.seeds import paired_difference
from robustvit.results.store import REPORT, REQUEST, ROWS, read_report, read_request, read_rows
from robustvit.threats import Threat


@dataclass(frozen=True)
class Result:
    """A finished evaluation, with the rows of its test images."""

    folder: Path
    report: Report
    rows: list[Row]


@dataclass(frozen=True)
class Difference:
    """The second accuracy less the first. `gained` and `lost` are the positions of the images that changed sides."""

    first: float
    second: float
    value: float
    interval: Interval
    gained: list[int]
    lost: list[int]


def read_result(path: Path) -> Result:
    folder = path.parent if path.name == REPORT else path
    if not (folder / REPORT).is_file():
        if (folder / REQUEST).is_file():
            raise InputError(f"{folder} is an unfinished evaluation: run its command again, with that as --out")
        within = min(folder.glob(f"*/{REPORT}"), default=None)
        cure = f"give one, such as {within.parent}" if within else "give the --out of `robustvit evaluate`"
        raise InputError(f"{folder} is not the folder of an evaluation: {cure}")
    report = read_report(folder, per_class=False)
    rows = list(islice(read_rows(folder), report.samples))
    if len(rows) < report.samples or (report.threat and any(row.robust is None for row in rows)):
        raise InputError(f"{folder / ROWS} is damaged: it has lost rows or figures")
    return Result(folder, report, rows)


def differences(first: Result, second: Result) -> dict[str, Difference]:
    """Under `clean`, and under `robust` if both have that figure. Results that cannot be paired are refused."""
    if faults := [
        fault for check in (_other_images, _other_threats, _other_attackers) if (fault := check(first, second))
    ]:
        raise InputError(f"{first.folder} and {second.folder} " + ". They also ".join(faults))
    scores = {"clean": [np.array([row.clean for row in each.rows]) for each in (first, second)]}
    if all(each.report.robust_accuracy is not None for each in (first, second)):
        scores["robust"] = [np.array([row.robust for row in each.rows]) for each in (first, second)]
    if all("corruptions" in each.report.summary for each in (first, second)):
        scores["corrupted"] = [_corrupted(each) for each in (first, second)]
    found = {}
    for figure, (before, after) in scores.items():
        # A random model is on the side of most of its draws, and a corrupted image on that of most of its forms.
        change = (after > 0.5).astype(int) - (before > 0.5)
        sides = (np.flatnonzero(change == way).tolist() for way in (1, -1))
        found[figure] = Difference(before.mean(), after.mean(), *paired_difference((after - before)[None]), *sides)
    return found


def losses(first: Result, second: Result, found: dict[str, Difference]) -> list[str]:
    """Why the second does not pass as a successor of the first. Results that cannot show a loss are refused."""
    if unlike := _other_attacks(first, second):
        raise InputError(f"a gate needs both evaluated alike. {unlike[0]}")
    if not first.report.conclusive:
        raise InputError(f"{first.folder} is inconclusive, so it is no standard to hold the second to")
    reasons = [] if second.report.conclusive else ["the second is inconclusive"]
    for figure, each in found.items():
        if each.interval[1] < 0:
            reasons.append(f"{figure} accuracy fell by {-100 * each.value:.2f} points")
    return reasons


def _corrupted(result: Result) -> np.ndarray:
    """Each image's mean accuracy over the corruptions and their severities."""
    right, counts = np.zeros(len(result.rows)), np.zeros(len(result.rows))
    for name, rows in groupby(read_rows(result.folder), lambda row: row.set):
        if "/" in name:
            shares = [row.clean for row in islice(rows, len(right))]
            right[: len(shares)] += shares
            counts[: len(shares)] += 1
    return right / counts.clip(1)


def _other_attacks(first: Result, second: Result) -> list[str]:
    one, other = first.report, second.report
    suites = [f"{each.suite} (version {each.suite_version})" for each in (one, other)]
    contents = [read_request(each.folder).get("suite") for each in (first, second)]
    cause = "A weaker attack looks like a stronger model."
    found = []
    if suites[0] != suites[1]:
        found.append(f"The suites differ: {suites[0]} and {suites[1]}. {cause}")
    elif all(contents) and contents[0] != contents[1]:
        found.append(f"The suites differ, though both are called {one.suite}. {cause}")
    if one.repeats != other.repeats:
        found.append(f"The attacks ran {one.repeats} and {other.repeats} times. {cause}")
    if one.surrogates != other.surrogates:
        found.append(f"The surrogates differ. {cause}")
    return found


def remarks(first: Result, second: Result) -> list[str]:
    """What else differs, and can move the figures though the models did not."""
    one, other, found = first.report, second.report, _other_attacks(first, second)
    crops = [each.source.get("crop") or {} for each in (one, other)]
    if any(crops[0].get(key) != crops[1].get(key) for key in ("fraction", "interpolation", "mode")):
        found.append("The photos were cropped differently for the two models.")
    if one.source["weights_sha256"] == other.source["weights_sha256"] and not (one.access or other.access):
        found.append("Both are of the same weights.")
    for result in (first, second):
        if not result.report.conclusive:
            found.append(f"{result.folder} is inconclusive, so only clean accuracy is compared.")
    if not one.threat and "corruptions" not in one.summary:
        found.append("Nothing was attacked, so only the clean test images are compared.")
    return found


def _other_images(first: Result, second: Result) -> str | None:
    one, other = first.report.source, second.report.source
    # A report of 0.1.0 has only the hash that later ones call the sample's.
    if "sample_sha256" in one and "sample_sha256" in other:
        hashes = {each["images_sha256"] for each in (one, other)}
    else:
        hashes = {each.get("sample_sha256", each["images_sha256"]) for each in (one, other)}
    if len(hashes) == 1 and len(first.rows) == len(second.rows):
        return None
    cure = "evaluate both with the same data, --samples, --sampling and --seed"
    if one["data"] != other["data"]:
        cause = f"{one['data']} and {other['data']}"
    elif first.report.left_out or second.report.left_out:
        cause = f"{first.report.left_out:,} and {second.report.left_out:,} were left out, as the model has seen them"
        cure = "evaluate both on images that neither has seen"
    elif len(first.rows) != len(second.rows):
        cause = f"{len(first.rows):,} and {len(second.rows):,} of them"
    elif [row.id for row in first.rows] != [row.id for row in second.rows]:
        cause = f"other ones, or in another order, with seeds {first.report.seed} and {second.report.seed}"
    else:
        cause = "the same names, but other pixels, labels or further sets"
    return f"are on different images ({cause}): {cure}"


def _other_threats(first: Result, second: Result) -> str | None:
    def meaning(threat: Threat | None) -> object:
        # The order of a union's members means nothing.
        return (threat.resolution, {replace(part, resolution=None) for part in threat.parts()}) if threat else None

    one, other = first.report.threat, second.report.threat
    if meaning(one) == meaning(other):
        return None
    cure = "evaluate both with the same --threat.* and --attack_resolution"
    return f"are under different threats ({one or 'none'}, and {other or 'none'}): {cure}"


def _other_attackers(first: Result, second: Result) -> str | None:
    one, other = first.report, second.report
    if not one.threat or one.attacker == other.attacker:
        return None
    cure = "evaluate both with the same --access, --max_queries, --surrogate and --target"
    return (
        f"had different attackers ({one.attacker or 'the usual one'}, and {other.attacker or 'the usual one'}): {cure}"
    )
