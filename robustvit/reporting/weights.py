"""Whose weights an evaluation scored. Folders get renamed and runs go on, so a hash decides wherever there is one."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from robustvit.files import file_hash
from robustvit.models.spec import OWN
from robustvit.reporting.runs import StoredRun
from robustvit.results.report import Source
from robustvit.results.run import CONFIG


@dataclass(frozen=True)
class Weights:
    """A checkpoint's file, by its path from the surveyed folder, and the run that made it.

    Attributes:
        state: Whether the file has the hash that was recorded, is not there to be checked, or now has another.
    """

    file: Path
    run: StoredRun | None
    state: Literal["checked", "absent", "replaced"]


@dataclass
class Checkpoints:
    """Those of the `runs` in `folder`. They can take gigabytes, so each is read at most once, and only if need be."""

    folder: Path
    runs: Collection[StoredRun]
    progress: tqdm
    _hashes: dict[Path, str | None] = field(default_factory=dict)

    def find(self, evaluation: Path, source: Source) -> Weights:
        """The weights of the evaluation at this path, whose report has this `source`."""
        recorded, wanted = Path(str(source["checkpoint"])), source["checkpoint_sha256"]
        own = source["model"].startswith(OWN)
        runs = [
            run
            for run in self.runs
            if run.record.model == source["model"] or (own and run.record.model.startswith(OWN))
        ]
        around = sorted((run for run in runs if evaluation.is_relative_to(run.path)), key=_depth, reverse=True)[:1]
        named = sorted((run for run in runs if self._has_path(run, recorded.parent)), key=_depth, reverse=True)
        likely = around + named
        for run in likely + runs:
            for file in (run.path / recorded.name, *self._files(run)):
                if self._hash(self.folder / file) == wanted:
                    return Weights(file, run, "checked")

        outside = Path(source.get("working_directory") or "", recorded)
        if (found := self._hash(outside)) == wanted:
            # A run may have been copied here without its checkpoints.
            config = self._hash(outside.with_name(CONFIG))
            copies = (run for run in likely if not self._files(run))
            copy = next((run for run in copies if self._hash(self.folder / run.path / CONFIG) == config), None)
            return Weights(outside.absolute(), copy, "checked")
        for run in likely:
            file = run.path / recorded.name
            if self._hash(self.folder / file):
                return Weights(file, run, "replaced")
            if run in named or not self._files(run):
                return Weights(file, run, "absent")
        return Weights(outside, None, "replaced" if found else "absent")

    def _has_path(self, run: StoredRun, recorded: Path) -> bool:
        """`recorded` is relative to an unknown folder, and the surveyed one may have moved, so only ends can agree."""
        theirs = [part for part in Path(os.path.normpath(recorded)).parts if part != ".."]
        ours = list((self.folder / run.path).resolve().parts)
        length = min(len(theirs), _depth(run) or 1)
        return length > 0 and ours[-length:] == theirs[-length:]

    def _files(self, run: StoredRun) -> list[Path]:
        return [run.path / file.name for file in sorted((self.folder / run.path).glob("*.ckpt"))]

    def _hash(self, file: Path) -> str | None:
        if file not in self._hashes:
            self._hashes[file] = None
            if os.access(file, os.R_OK) and file.is_file():
                self.progress.update()
                self._hashes[file] = file_hash(file)
        return self._hashes[file]


def _depth(run: StoredRun) -> int:
    return len(run.path.parts)
