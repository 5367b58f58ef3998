"""Published models as files in a prepared folder, for machines with no network."""

import logging
import re
from pathlib import Path

from safetensors.torch import save_file

from robustvit.models.pretrained import named_classifier
from robustvit.models.sources import source_of
from robustvit.models.sources.timm_models import timm_defaults
from robustvit.specs.files import atomic_path

log = logging.getLogger(__name__)


def weights_file(name: str, folder: Path | str) -> Path:
    """A timm model's is named by its tag too, whether or not `name` gives that."""
    words = [re.sub("[:/]", "--", name)] if ":" in name else [name.partition(".")[0], timm_defaults(name).tag]
    return Path(folder).expanduser() / ".".join(filter(None, [*words, "safetensors"]))


def prepared_weights(name: str, pretrained: bool | str, root: str | None) -> bool | str:
    """`pretrained`, with the hub replaced by the copy in `root` if there is one."""
    if pretrained is True and root is not None and (file := weights_file(name, root)).is_file():
        log.info("The published weights come from %s", file)
        return str(file)
    return pretrained


def prepare_weights(name: str, folder: Path) -> None:
    if not (file := weights_file(name, folder)).is_file():
        log.info("Fetching the weights of %s", name)
        weights = named_classifier(name).backbone.state_dict()
        with atomic_path(file) as scratch:
            save_file({key: value.contiguous() for key, value in weights.items()}, scratch)


def weights_address(name: str, root: str | None) -> str | None:
    """The server that the weights would have to come from. None if they are at hand."""
    return None if root is not None and weights_file(name, root).is_file() else source_of(name).address(name)
