"""The published weights and data that work needs, and noticing at once that they cannot be downloaded."""

from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPException
from typing import Self
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from huggingface_hub import constants

from robustvit.data.known import known_set
from robustvit.errors import InputError
from robustvit.models.prepared import weights_address
from robustvit.reproduction.datasets import Dataset
from robustvit.reproduction.jobs import Job
from robustvit.training.config import FitConfig

TIMEOUT_SECONDS = 4


@dataclass(frozen=True)
class Downloads:
    """Published weights by their models' names, and data sets."""

    weights: list[str]
    datasets: list[Dataset]

    @classmethod
    def of_run(cls, config: FitConfig, starts: bool = True) -> Self:
        """A run that goes on from a checkpoint needs no published weights."""
        model, data = config.model, config.data
        weights = [model.name] if starts and model.pretrained is True and not model.factory else []
        return cls(weights, [Dataset(known_set(data.name).name, "train", data.root, data.is_generated)])

    @classmethod
    def of_jobs(cls, jobs: Iterable[Job]) -> Self:
        jobs = list(jobs)
        weights = sorted({name for job in jobs if (name := job.published_weights())})
        return cls(weights, list(dict.fromkeys(dataset for job in jobs for dataset in job.datasets)))

    def require(self, root: str | None, prepare_arguments: str) -> None:
        """Refuse if something must be downloaded and its server does not answer. `root` may hold the weights."""
        urls = {f"the weights of {name}": weights_address(name, root) for name in self.weights}
        urls |= {dataset.known.title: dataset.url for dataset in self.datasets if dataset.url}
        needed = {name: url for name, url in urls.items() if url}
        by_server = {urlsplit(url).netloc: url for url in needed.values()}
        silent = {server for server, url in by_server.items() if not _answers(url)}
        if missing := [name for name, url in needed.items() if urlsplit(url).netloc in silent]:
            raise InputError(
                f"{' and '.join(missing)} must be downloaded, but {' and '.join(sorted(silent))} gives no answer. "
                f"Where there is a network, run `robustvit prepare {prepare_arguments} --out DIR`, "
                "and here the command it prints"
            )


def _answers(url: str) -> bool:
    """The libraries that download would retry for minutes."""
    if constants.HF_HUB_OFFLINE and url.startswith(constants.ENDPOINT):
        return False
    try:
        urlopen(Request(url, method="HEAD"), timeout=TIMEOUT_SECONDS).close()
    except HTTPError:
        return True  # The download will say what is wrong.
    except (OSError, HTTPException):
        return False
    return True
