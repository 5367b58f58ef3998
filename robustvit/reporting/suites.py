"""Which suite an evaluation ran. Its name cannot tell, as a changed copy keeps it."""

import hashlib
import json
from typing import Any, NamedTuple

import yaml

from robustvit.migrations.suites import RELEASED
from robustvit.results.report import Report

# The suites whose figure may be quoted as a model's robustness, the best first.
STRONG = ("adaptive", "autoattack", "robustbench", "distance")
_DESCRIPTIONS = {
    "adaptive": "A cascade of attacks that adapts to the model, and checks for masked gradients. The one to quote.",
    "distance": "Finds each image's minimum distance, the smallest change that fools the model.",
    "autoattack": "AutoAttack, the field's usual reference.",
    "queries": "The search of an attacker who can only ask the model, with a cap on how often.",
    "robustbench": "AutoAttack on the images of RobustBench's leaderboard, in their order.",
    "quick": "Ten steps of one gradient attack, PGD. A first look, which can overrate a model.",
    "reit": "The attacks of the ReiT paper, which can overrate a random model.",
    "reit_photos": "The attacks that the ReiT paper runs on photos.",
    "lightweight": "FGSM, PGD and MIM, as the Lightweight paper runs them.",
    "lightweight_trained": "FGSM, PGD-5 and PGD-10, as in the Lightweight paper.",
    "corruptions": "No attack: the error under noise, blur, weather and compression.",
    "shift": "No attack: the error on renditions, sketches and hard photos.",
}


class StoredSuite(NamedTuple):
    """A suite as it was run. `identity` tells it from others of its title. `text` is its YAML, unless it is shipped."""

    title: str
    identity: str
    description: str
    text: str = ""


def suite_of(report: Report, suite: dict[str, Any] | None) -> StoredSuite:
    """`suite` is that of the evaluation's request. Without one, the name has to be believed."""
    name, version = report.suite, f"version {report.suite_version}"
    fingerprint = hashlib.sha256(json.dumps(suite, sort_keys=True).encode()).hexdigest()
    is_shipped = report.suite_shipped
    if is_shipped is None:
        is_shipped = fingerprint.startswith(RELEASED) if suite else name in _DESCRIPTIONS
    if is_shipped:
        return StoredSuite(name, version, _DESCRIPTIONS.get(name, "It ships with robustvit."))
    title = f"{name}, changed" if name in _DESCRIPTIONS else name
    if not suite:
        return StoredSuite(title, version, "Not a shipped suite, and there is no record of it.")
    attacks = ", ".join(attack.get("name", attack["method"]) for attack in suite["attacks"]) or "no attack"
    text = yaml.safe_dump(suite, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return StoredSuite(title, fingerprint[:8], f"Not a shipped suite. It runs {attacks}.", text)
