"""The record that `export --format library` leaves with a library's own files, so that the card is not lost."""

from pathlib import Path
from typing import Any

from torch import Tensor

from robustvit.errors import decoding, require_format
from robustvit.files import read_json, write_json
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.spec import ModelSpec

FORMAT = 1
_FILE, _KEY = "robustvit.json", "robustvit"


def write_card(folder: Path, card: ModelCard) -> None:
    write_json(folder / _FILE, FORMAT, {"card": card.to_plain()})


def read_card(folder: Path) -> ModelCard | None:
    if not (path := folder / _FILE).is_file():
        return None
    stored = read_json(path, FORMAT)
    with decoding(path):
        return ModelCard.from_plain(stored["card"])


def state_dict_with_spec(classifier: Classifier) -> dict[str, Tensor]:
    """The backbone's. torch saves its `_metadata` too, and `load_state_dict` skips entries that are no layer's."""
    weights: Any = classifier.backbone.state_dict()
    weights._metadata[_KEY] = {"format": FORMAT, "spec": classifier.spec.to_plain()}
    return weights


def spec_in(state_dict: object, path: Path) -> ModelSpec | None:
    if (stored := getattr(state_dict, "_metadata", {}).get(_KEY)) is None:
        return None
    require_format(path, stored.get("format"), FORMAT)
    with decoding(path):
        return ModelSpec.from_plain(stored["spec"])
