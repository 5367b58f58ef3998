"""Published models as files in a prepared folder, for machines with no network."""

import filecmp
import logging
import re
import shutil
from pathlib import Path

from huggingface_hub import file_exists, hf_hub_download
from safetensors.torch import save_file

from robustvit.errors import InputError
from robustvit.files import atomic_folder, atomic_path
from robustvit.models.pretrained import named_classifier
from robustvit.models.sources import source_of
from robustvit.models.sources.base import HUB_WEIGHTS, FolderSource, folder_in, reading
from robustvit.models.sources.timm_models import timm_defaults

log = logging.getLogger(__name__)


def _weights_file(name: str, folder: Path | str) -> Path:
    """A timm model's is named by its tag too, whether or not `name` gives that."""
    is_timms = ":" not in name and source_of(name).library == "timm"
    words = [name.partition(".")[0], timm_defaults(name).tag] if is_timms else [_as_file_name(name)]
    return Path(folder).expanduser() / ".".join(filter(None, [*words, "safetensors"]))


def prepared_weights(name: str, pretrained: bool | str, root: str | None) -> bool | str:
    """`pretrained`, with the hub replaced by the copy in `root` if there is one."""
    if pretrained is True and (file := _prepared_file(name, root)):
        log.info("The published weights come from %s", file)
        return str(file)
    return pretrained


def prepare_weights(name: str, folder: Path) -> dict[str, str]:
    """Returns the flag by which `fit` or `evaluate` finds them."""
    if not source_of(name).has_published_weights:
        return {}
    if ":" in name and isinstance(source := source_of(name), FolderSource):
        if not (place := folder / _as_file_name(name)).is_dir():
            _copy_model(source, name, place)
        elif not source.repository(name):
            names = [file.name for file in folder_in(name).iterdir() if file.is_file()]
            if filecmp.cmpfiles(folder_in(name), place, names, shallow=False)[0] != names:
                raise InputError(f"{folder} already holds another version of {name}: choose another --out")
        return {"model.name": f"{source.folder_prefix}{place}"}
    if not (file := _weights_file(name, folder)).is_file():
        log.info("Fetching the weights of %s", name)
        weights = named_classifier(name).backbone.state_dict()
        with atomic_path(file) as scratch:
            save_file({key: value.contiguous() for key, value in weights.items()}, scratch)
    return {"model.pretrained": str(file)}


def _copy_model(source: FolderSource, name: str, target: Path) -> None:
    log.info("Fetching %s", name)
    spec, hub = source.pretrained_spec(name), source.repository(name)
    with atomic_folder(target) as scratch, reading(name):
        if hub and source.has_text_tower(name):
            # Only its library knows which files its tokenizer needs.
            source.save_encoder(name, source.pretrained_encoder(spec)[0], scratch)
            return
        if hub:
            repository, _, revision = hub.partition("@")
            safetensors, pickled = HUB_WEIGHTS
            weights = safetensors if file_exists(repository, safetensors, revision=revision or None) else pickled
            files = [
                Path(hf_hub_download(repository, file, revision=revision or None))
                for file in (*source.config_files, weights)
            ]
        else:
            files = [file for file in folder_in(name).iterdir() if file.is_file()]
        for file in files:
            shutil.copyfile(file, scratch / file.name)


def _as_file_name(name: str) -> str:
    return re.sub(r"[:/\\]+", "--", name)[-200:]


def weights_address(name: str, root: str | None) -> str | None:
    """The server that the weights would have to come from. None if they are at hand."""
    return None if _prepared_file(name, root) else source_of(name).download_url(name)


def _prepared_file(name: str, root: str | None) -> Path | None:
    """A user's own images lie up to three levels down in a prepared folder, as in folder/annotations/labels.csv."""
    if root is None:
        return None
    files = (_weights_file(name, folder) for folder in (Path(root), *Path(root).parents[:3]))
    return next((file for file in files if file.is_file()), None)
