"""Which suite an evaluation ran. Its name cannot tell, as a changed copy keeps it."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml


class Shipped(NamedTuple):
    version: int
    fingerprint: str
    description: str


# Each fingerprint is of the suite as request.json holds it, with every default filled in.
SHIPPED = {
    "adaptive": Shipped(
        1,
        "1477afd81d",
        "A cascade of attacks that adapts to the model, and checks for masked gradients. The one to quote.",
    ),
    "distance": Shipped(1, "2db75c3240", "Each image's least change, and from it the accuracy at every eps."),
    "autoattack": Shipped(1, "0a2d1bf0d6", "AutoAttack, the field's usual reference."),
    "quick": Shipped(
        1, "085bed6e61", "Ten steps of one gradient attack, PGD. A first look, which can overrate a model."
    ),
    "reit": Shipped(1, "b01a36d633", "The attacks of the ReiT paper, which can overrate a random model."),
    "reit_photos": Shipped(1, "7f46d2ff3e", "The attacks that the ReiT paper runs on photos."),
    "lightweight": Shipped(1, "b7f55d037d", "FGSM, PGD and MIM, as the Lightweight paper runs them."),
    "lightweight_trained": Shipped(1, "c2e74dbf60", "FGSM, PGD-5 and PGD-10, as in the Lightweight paper."),
    "corruptions": Shipped(1, "b6c7f01a25", "No attack: the error under noise, blur, weather and compression."),
    "shift": Shipped(1, "5400c0423e", "No attack: the error on renditions, sketches and hard photos."),
}


@dataclass(frozen=True)
class StoredSuite:
    """A suite as it was run. `text` is its YAML, or empty for a shipped one."""

    title: str
    fingerprint: str
    description: str
    text: str = ""

    @property
    def file(self) -> str:
        """The name under which a command expects `text`."""
        return f"suite-{self.fingerprint[:4]}.yaml"


def fingerprint(suite: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(suite, sort_keys=True).encode()).hexdigest()[:10]


def suite_of(name: str, version: int, suite: dict[str, Any] | None) -> StoredSuite:
    """`suite` is that of the evaluation's request. Without one, the name and version have to be believed."""
    shipped = SHIPPED.get(name)
    if shipped and (fingerprint(suite) == shipped.fingerprint if suite else version == shipped.version):
        return StoredSuite(name, shipped.fingerprint, shipped.description)
    title = name if not shipped else f"{name}, changed" if version == shipped.version else f"{name}, version {version}"
    if not suite:
        return StoredSuite(title, fingerprint({name: version}), "Not a shipped suite, and there is no record of it.")
    attacks = ", ".join(attack.get("name", attack["method"]) for attack in suite["attacks"]) or "no attack"
    text = yaml.safe_dump(suite, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return StoredSuite(title, fingerprint(suite), f"Not a shipped suite. It runs {attacks}.", text)
