"""RobustBench's protocol: which images it scores, and the entry that its leaderboard takes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustvit.data.eval_sets import TestSet
from robustvit.data.images import ArrayImages
from robustvit.data.known import known_set
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.files import write_text
from robustvit.results.report import Report
from robustvit.threats import L2, Linf, Threat
from robustvit.threats.fraction import Fraction

ENTRY = "robustbench.json"
IMAGENET_LIST = "imagenet_test_image_ids.txt"
# By data set and norm.
THREATS: dict[str, dict[str, Threat]] = {
    "cifar10": {"linf": Linf(8 / 255), "l2": L2(0.5)},
    "cifar100": {"linf": Linf(8 / 255)},
    "imagenet": {"linf": Linf(4 / 255)},
}
# The classes of the first test images in the official files.
_FIRST_LABELS = {"cifar10": [3, 8, 8, 0, 6, 6, 1, 6], "cifar100": [49, 33, 72, 51, 71, 92, 15, 14]}


def leaderboard_eps(data: str, norm: str | None) -> float | None:
    threat = THREATS.get(known_set(data).name, {}).get(norm or "linf")
    return threat.eps if threat else None


def in_leaderboard_order(test: TestSet, spec: DataSpec) -> TestSet:
    """CIFAR's test images as they lie in the official files, or the 5,000 of ImageNet's that RobustBench lists."""
    if (name := known_set(spec.name).name) not in THREATS:
        raise InputError(f"RobustBench's images are those of {', '.join(THREATS)}: for others, use suite autoattack")
    if test.left_out:
        raise InputError(f"the model has seen {test.left_out:,} of the test images, and RobustBench scores them all")
    if name == "imagenet":
        return _listed(test, Path(str(spec.root)).expanduser())
    expected = _FIRST_LABELS[name][: len(test.images)]
    if not isinstance(test.images, ArrayImages) or test.images.labels[: len(expected)].tolist() != expected:
        raise InputError(
            f"these images of {name} are not in the official order: leave out --data.root to download them"
        )
    return test


def _listed(test: TestSet, root: Path) -> TestSet:
    if not (path := root / IMAGENET_LIST).is_file():
        raise InputError(f"copy {IMAGENET_LIST} from robustbench/helper_files in RobustBench's repository to {root}")
    rows = {Path(file).stem: row for row, file in enumerate(test.images.ids)}
    stems = [Path(line).stem for line in path.read_text("utf-8-sig", "replace").split()]
    if not stems:
        raise InputError(f"{path} is empty: copy it again from RobustBench's repository")
    if missing := [stem for stem in stems if stem not in rows]:
        raise InputError(f"{root} lacks {len(missing):,} of the images in {IMAGENET_LIST}, such as {missing[0]}")
    order = np.array([rows[stem] for stem in stems], dtype=np.int64)
    return replace(test, images=test.images.subset(order), kept=test.kept[order])


def require_eligible(is_random: bool, threat: Threat, data: str) -> None:
    if is_random:
        raise InputError("RobustBench takes no random model: use suite adaptive, or switch the randomness off")
    allowed = THREATS[data].values()
    if replace(threat, resolution=None) not in allowed:
        budgets = " or ".join(each.budget for each in allowed)
        raise InputError(f"RobustBench scores {data} at {budgets}: for other threats, use suite autoattack")
    if data != "imagenet" and threat.resolution != 32:
        raise InputError(f"RobustBench attacks {data} at 32 px: give --attack_resolution 32")


def write_entry(folder: Path, report: Report, data: str) -> None:
    """What only the authors know is left null. An inconclusive result has no entry."""
    if report.robust_accuracy is None or report.threat is None:
        return
    robust = str(round(100 * report.robust_accuracy, 2))
    entry = {
        **dict.fromkeys(["link", "name", "authors", "additional_data"]),
        "number_forward_passes": 1,
        "dataset": data,
        "venue": None,
        "architecture": report.source["model"],
        "eps": str(Fraction(report.threat.eps)),
        "clean_acc": str(round(100 * report.clean_accuracy, 2)),
        "reported": robust,
        "autoattack_acc": robust,
    }
    if report.samples < (5000 if data == "imagenet" else 10_000):
        entry["footnote"] = f"On the first {report.samples:,} test images."
    write_text(folder / ENTRY, json.dumps(entry, indent=2) + "\n")
