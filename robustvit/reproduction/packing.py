"""Packing the weights and data of an experiment or of tables into a folder, for a machine with no network."""

import filecmp
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from robustvit.data.corruptions import find_corruptions
from robustvit.data.shift import find_shifted
from robustvit.errors import InputError
from robustvit.files import atomic_folder, exclusive
from robustvit.models.prepared import prepare_weights
from robustvit.reproduction.datasets import Dataset
from robustvit.reproduction.downloads import Downloads
from robustvit.reproduction.identity import named_files
from robustvit.reproduction.jobs import Job, Training
from robustvit.training.config import FitConfig

log = logging.getLogger(__name__)
# The original of each file, by its path within the copy.
Files = dict[Path, Path]


def pack_run(config: FitConfig, out: Path) -> dict[str, Any]:
    """Returns the flags by which `fit` finds what was packed."""
    flags = _pack(Downloads.of_run(config), out)
    _mention(named_files(config.resolved))
    if flags.get("data.root") == out:
        # A file of weights is found in the root.
        flags.pop("model.pretrained", None)
    return flags


def pack_jobs(jobs: list[Job], out: Path) -> dict[str, Any]:
    """Returns the flag by which `reproduce` finds what was packed."""
    needed = Downloads.of_jobs(jobs)
    # With a root, even the smoke scale reads real images.
    datasets = [replace(each, generated=False) for each in needed.datasets]
    if len({each.known.own for each in datasets if each.needs_files}) > 1:
        raise InputError("one --data.root cannot serve both your own images and a published set: pick by --data.name")
    flags = _pack(Downloads(needed.weights, datasets), out)
    _mention([path for job in jobs if isinstance(job, Training) for path in named_files(job.settings)])
    return {"data.root": flags.get("data.root", out)}


def _pack(needed: Downloads, out: Path) -> dict[str, Any]:
    flags: dict[str, Any] = {}
    copies: dict[str, Files] = {}
    # The training and test images of a set lie in one place.
    for dataset in dict.fromkeys(each if each.is_shifted else replace(each, part="train") for each in needed.datasets):
        if dataset.needs_files:
            for name, files in _copies(dataset, out).items():
                if copies.setdefault(name, files) != files:
                    raise InputError(f"the rows read {dataset.known.title} from two places, and a folder can hold one")
            flags["data.root"] = _own_root(dataset, out) if dataset.known.own else out
    with exclusive(out, "preparation"):
        missing = {name: files for name, files in copies.items() if not _holds(out / name, files)}
        for name in needed.weights:
            flags |= prepare_weights(name, out)
        for name, files in missing.items():
            _copy(files, out / name)
    return flags


def _copies(dataset: Dataset, out: Path) -> dict[str, Files]:
    """By the name of the folder in which a search of the root will find them. The set is downloaded if need be."""
    if not dataset.is_shifted:
        return {dataset.name: _dataset_files(dataset, out)}
    if dataset.root is None:
        raise InputError(f"the {dataset.part} sets of {dataset.known.title} cannot be downloaded: give --data.root")
    root = Path(dataset.root).expanduser()
    if dataset.part == "shift":
        return {title.lower(): _files(place, out) for title, place in find_shifted(root).items()}
    places = find_corruptions(root, dataset.known).values()
    files = {file.relative_to(place.parent): file for place in places for file in _files(place, out).values()}
    return {f"{dataset.known.title}-C": files}


def _dataset_files(dataset: Dataset, out: Path) -> Files:
    """A file of labels may lie among anything, so only the images that it names go with it."""
    source, root = dataset.source(), Path(dataset.root or "").expanduser().absolute()
    place = Path(source.place).absolute()
    if not (dataset.known.own and root.is_file()):
        return _files(place, out)
    return {file.absolute().relative_to(place): file for file in source.files()}


def _own_root(dataset: Dataset, out: Path) -> Path:
    """A root that is a file of labels stays one."""
    root = Path(str(dataset.root)).expanduser().absolute()
    if root.is_file():
        return out / dataset.name / root.relative_to(Path(dataset.source().place).absolute())
    return out / dataset.name


def _files(place: Path, out: Path) -> Files:
    if out.resolve().is_relative_to(place.resolve()):
        raise InputError(f"--out {out} lies inside {place}, which is to be copied: choose another")
    if place.is_file():
        return {Path(place.name): place}
    return {file.relative_to(place): file for file in _files_under(place)}


def _files_under(folder: Path) -> list[Path]:
    """Through links, as a data set is read. Hidden files are no part of one."""
    children = [child for child in folder.iterdir() if not child.name.startswith(".")]
    files = [child for child in children if child.is_file()]
    return files + [file for child in children if child.is_dir() for file in _files_under(child)]


def _holds(target: Path, files: Files) -> bool:
    """Whether the copy has been made. A copy of something else is neither used nor replaced."""
    if not target.exists():
        return False
    if {file.relative_to(target) for file in _files_under(target)} == files.keys():
        pairs = tqdm(files.items(), desc=f"Comparing {target.name}", unit=" files", delay=1, leave=False)
        if all(filecmp.cmp(file, target / name, shallow=False) for name, file in pairs):
            return True
    raise InputError(f"{target} already holds other data: choose another --out, or delete it")


def _copy(files: Files, target: Path) -> None:
    with atomic_folder(target) as scratch:
        for name, file in tqdm(files.items(), desc=f"Copying {target.name}", unit=" files", delay=1, leave=False):
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, scratch / name)


def _mention(paths: list[Path]) -> None:
    if paths:
        log.warning("The config also names %s. Take that along yourself.", ", ".join(sorted(set(map(str, paths)))))
