"""Making sure of the images before any job starts."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from robustvit.data.corruptions import find_corruptions
from robustvit.data.known import known_set
from robustvit.data.shift import FOLDER_NAMES, find_shifted
from robustvit.data.sources import find_source
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.reproduction.jobs import Images, Job


def images_needed(jobs: Iterable[Job]) -> Counter[Images]:
    """How many jobs read each."""
    return Counter(images for job in jobs for images in job.images)


def describe(images: Images) -> str:
    title = known_set(images.name).title
    special = {"corruptions": f"{title}-C", "shift": ", ".join(FOLDER_NAMES)}
    return special.get(images.part, f"{title} ({images.part})")


def is_downloaded(images: Images) -> bool:
    """Whether the set is fetched when no root is given."""
    return images.part in ("train", "test") and not images.root and known_set(images.name).url is not None


def require_images(jobs: Iterable[Job], root: str | None, before_fetching: Callable[[], None]) -> None:
    """Name all that is missing at once. Nothing is downloaded until the rest has been found."""
    needed = images_needed(jobs)
    for fetching in (False, True):
        if fetching:
            before_fetching()
        turn = [images for images in needed if (root is None and is_downloaded(images)) == fetching]
        if faults := [(images, fault) for images in turn if (fault := _fault(images, root))]:
            listed = "; ".join(f"{describe(images)}, for {needed[images]} jobs: {fault}" for images, fault in faults)
            raise InputError(f"data is missing, so nothing was started. {listed}. --data.name picks rows by data set")


def _fault(images: Images, root: str | None) -> str | None:
    known, root = known_set(images.name), images.root or root
    if known.name == "digits":
        return None
    if root is None and not is_downloaded(images):
        return "give --data.root"
    try:
        if images.part == "corruptions":
            find_corruptions(Path(str(root)), known)
        elif images.part == "shift":
            if absent := FOLDER_NAMES.keys() - find_shifted(Path(str(root))).keys():
                return f"{root} lacks {', '.join(sorted(absent))}"
        elif (source := find_source(known, DataSpec(known.name, root))).read(images.part) is None and not known.own:
            return f"{source.place} holds none"
    except InputError as error:
        # What follows the colon is advice for `fit` and `evaluate`.
        return str(error).partition(": ")[0]
    return None
