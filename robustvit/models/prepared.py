"""Published weights as files in a prepared folder, for machines with no network."""

import logging
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache
from safetensors.torch import save_file

from robustvit.models.build import timm_defaults
from robustvit.models.pretrained import timm_classifier
from robustvit.specs.files import atomic_path

log = logging.getLogger(__name__)
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")


def weights_file(name: str, folder: Path | str) -> Path:
    """Named by the model and its tag, whether or not `name` gives that."""
    tag = timm_defaults(name).tag
    return Path(folder).expanduser() / ".".join(filter(None, [name.partition(".")[0], tag, "safetensors"]))


def prepared_weights(name: str, pretrained: bool | str, root: str | None) -> bool | str:
    """`pretrained`, with the hub replaced by the copy in `root` if there is one."""
    if pretrained is True and root is not None and (file := weights_file(name, root)).is_file():
        log.info("The published weights come from %s", file)
        return str(file)
    return pretrained


def prepare_weights(name: str, folder: Path) -> None:
    if not (file := weights_file(name, folder)).is_file():
        log.info("Fetching the weights of %s", name)
        weights = timm_classifier(name).backbone.state_dict()
        with atomic_path(file) as scratch:
            save_file({key: value.contiguous() for key, value in weights.items()}, scratch)


def weights_address(name: str, root: str | None) -> str | None:
    """The server that the weights would have to come from. None if they are at hand, or are not on the hub."""
    record = timm_defaults(name)
    if record.hf_hub_id is None or (root is not None and weights_file(name, root).is_file()):
        return None
    files = [record.hf_hub_filename] if record.hf_hub_filename else _HUB_FILES
    is_cached = any(isinstance(try_to_load_from_cache(record.hf_hub_id, file), str) for file in files)
    return None if is_cached else f"{constants.ENDPOINT}/{record.hf_hub_id}/resolve/main/{files[0]}"
