"""What checkpoints of formats 1 and 2 said about their images. Each function takes such a header."""

from typing import Any

import numpy as np

from robustvit.errors import require_format
from robustvit.imaging.digests import name_hash
from robustvit.imaging.preprocess import PHOTO_CROP
from robustvit.imaging.seen import Digests, SeenImages

Plain = dict[str, Any]
_OWN_DATA = ("folder", "given")
_SIDES = {"digits": 8, "cifar10": 32, "cifar100": 32, "tinyimagenet": 64}
_LARGEST_SMALL_SIDE = 128


def seen_images(header: Plain) -> Plain:
    """Only a user's set with no test part had a record: each file's path, and the start of the SHA-256 of its bytes.

    Its `train` takes in the validation images. A file that has been converted since is known by its path alone.
    """
    if (split := header["split"]) is None:
        return SeenImages().to_plain()
    require_format("the checkpoint's data split", split["version"], 1)
    trained_marks = set(split["train"].values())
    copies = {path: mark for path, mark in split["test"].items() if mark in trained_marks}
    test = {path: mark for path, mark in split["test"].items() if path not in copies}
    return SeenImages(_digests(split["train"] | copies), held_out=_digests(test), test_count=len(test)).to_plain()


def data_spec(header: Plain) -> Plain:
    """Users' images were mirrored and dealt by position, and at first, folders were parts only by their exact names."""
    data = header["data"]
    if _name(header) not in _OWN_DATA:
        return data | {"find_copies": False}
    exact_folder_names = True if _name(header) == "folder" and header.get("layout", 1) == 1 else None
    return data | {"flip": True, "find_copies": False, "exact_folder_names": exact_folder_names}


def preprocess(header: Plain) -> Plain:
    """How the run's images were framed. The model's own scaling is not among these fields."""
    resolution = header["threat"].get("resolution") or header["spec"]["image_size"]
    channels, height, width = header["spec"].get("shape") or (3, resolution, resolution)
    fields = {"size": [height, width], "channels": channels, "crop_mode": "center", "crop_fraction": 1.0}
    if height != width:
        return fields
    if side := _small_side(header, resolution):
        return fields | {"native_size": side}
    return fields | ({"crop_mode": "squash"} if header["data"].get("whole") else {"crop_fraction": PHOTO_CROP})


def _small_side(header: Plain, resolution: int) -> int | None:
    """None for photos."""
    if _name(header) not in _OWN_DATA:
        return _SIDES.get(_name(header).removesuffix("200"))
    if (side := header.get("native_size")) is not None:
        return side if side <= _LARGEST_SMALL_SIDE else None
    # The first release stored no size of the images, and data.size hides it.
    if header["split"] is not None:
        return None if header["split"]["photos"] else resolution
    return resolution if header["data"]["size"] is None and resolution <= _LARGEST_SMALL_SIDE else None


def _name(header: Plain) -> str:
    return "".join(filter(str.isalnum, header["data"]["name"].lower()))


def _digests(marks: dict[str, str]) -> Digests:
    return Digests.of(np.array([[int(mark, 16), name_hash(path)] for path, mark in marks.items()], np.uint64))
