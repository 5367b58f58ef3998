"""The weights and data that work needs: noticing at once that they cannot be had, and packing them into a folder."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Self
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from huggingface_hub import constants
from tqdm import tqdm

from robustvit.data.archives import cache_folder
from robustvit.data.corruptions import find_corruptions
from robustvit.data.known import known_set
from robustvit.data.shift import find_shifted
from robustvit.data.sources import find_source
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.files import PARTIAL, exclusive
from robustvit.models.build import ModelConfig
from robustvit.models.prepared import prepare_weights, weights_address
from robustvit.reproduction.jobs import EvaluationJob, Images, Job, Training
from robustvit.training.config import FitConfig

PATIENCE_SECONDS = 4


@dataclass(frozen=True)
class Downloads:
    """Published weights by their models' names, and sets of images."""

    weights: frozenset[str]
    images: frozenset[Images]

    @classmethod
    def of_run(cls, config: FitConfig, starts: bool = True) -> Self:
        """A run that goes on from a checkpoint needs no published weights."""
        name = known_set(config.data.name).name
        is_built_in = config.data.is_generated or name == "digits"
        weights = [config.model.name] if starts and config.model.pretrained is True else []
        return cls(frozenset(weights), frozenset([] if is_built_in else [Images(name, "train")]))

    @classmethod
    def of_jobs(cls, jobs: Iterable[Job]) -> Self:
        weights, images = set(), set[Images]()
        for job in jobs:
            if isinstance(job, Training):
                model = job.settings["model"]
                if job.after is None and not model.get("factory") and model.get("pretrained", True) is True:
                    weights.add(model.get("name", ModelConfig.name))
                images.update(() if job.settings["data"]["stand_ins"] else job.images)
            elif isinstance(job, EvaluationJob):
                weights.update([] if job.after else [job.model])
                images.update(() if job.stand_ins else job.images)
        return cls(frozenset(weights), frozenset(each for each in images if not each.root and each.name != "digits"))

    def require(self, root: str | None, what: str) -> None:
        """Refuse if something must be downloaded and its server does not answer. `what` are `prepare`'s words."""
        addresses = {f"the weights of {name}": weights_address(name, root) for name in sorted(self.weights)}
        for known in map(known_set, sorted({images.name for images in self.images}) if root is None else ()):
            addresses[known.title] = None if any((cache_folder() / known.name).glob("*")) else known.url
        needed = {name: address for name, address in addresses.items() if address}
        by_server = {urlsplit(address).netloc: address for address in needed.values()}
        silent = {server for server, address in by_server.items() if not _answers(address)}
        if missing := [name for name, address in needed.items() if urlsplit(address).netloc in silent]:
            raise InputError(
                f"{' and '.join(missing)} must be downloaded, but {' and '.join(sorted(silent))} gives no answer. "
                f"Where there is a network, run `robustvit prepare {what} --out DIR`, "
                "and here the command it prints"
            )

    def pack(self, root: str | None, out: Path) -> dict[str, str]:
        """Put all into `out`, which then serves as a data.root. Returns the flag that finds a run's model there."""
        places = {name: place for images in sorted(self.images) for name, place in _places(images, root).items()}
        for place in places.values():
            if out.resolve().is_relative_to(place.resolve()):
                raise InputError(f"--out {out} lies inside {place}, which is to be copied: choose another")
        with exclusive(out, "preparation"):
            for leftover in out.glob(f"{PARTIAL}*"):
                shutil.rmtree(leftover)
            flags = {key: flag for name in sorted(self.weights) for key, flag in prepare_weights(name, out).items()}
            for name, place in places.items():
                _copy(place, out / name)
        return flags


def _answers(address: str) -> bool:
    """The libraries that download would retry for minutes."""
    if constants.HF_HUB_OFFLINE and address.startswith(constants.ENDPOINT):
        return False
    try:
        urlopen(Request(address, method="HEAD"), timeout=PATIENCE_SECONDS).close()
    except HTTPError:
        return True  # The download will say what is wrong.
    except (OSError, HTTPException):
        return False
    return True


def _places(images: Images, root: str | None) -> dict[str, Path]:
    """Where the set lies, downloaded if need be, by the name under which a root's search will find it."""
    known = known_set(images.name)
    if images.part in ("train", "test"):
        place = Path(find_source(known, DataSpec(known.name, root)).place)
        return {f"{known.name}/{place.name}" if place.is_file() else known.name: place}
    if root is None:
        raise InputError(f"the {images.part} sets of {known.title} cannot be downloaded: give --data.root")
    if images.part == "shift":
        return {title.lower(): place for title, place in find_shifted(Path(root)).items()}
    return {f"{known.title}-C/{place.name}": place for place in find_corruptions(Path(root), known).values()}


def _copy(source: Path, target: Path) -> None:
    """It appears whole or not at all."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as scratch,
        tqdm(desc=f"Copying {target.name}", unit=" files", delay=1, leave=False) as bar,
    ):

        def copy_file(file: str | Path, copy: str | Path) -> None:
            shutil.copyfile(file, copy)
            bar.update()

        copy = Path(scratch, target.name)
        if source.is_dir():
            shutil.copytree(source, copy, copy_function=copy_file)
        else:
            copy_file(source, copy)
        copy.rename(target)
