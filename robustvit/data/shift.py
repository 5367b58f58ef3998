"""ImageNet-R, ImageNet-Sketch and ImageNet-A: folders of ImageNet's classes, named by wnid."""

import pkgutil
from pathlib import Path

from robustvit.data.corruptions import published_folder
from robustvit.data.known import known_set
from robustvit.errors import InputError

FOLDER_NAMES = {
    "ImageNet-R": ("imagenet-r",),
    "ImageNet-Sketch": ("imagenet-sketch", "sketch"),
    "ImageNet-A": ("imagenet-a",),
}
_CLASS_LISTS = {"ImageNet-R": "imagenet_r_synsets.txt", "ImageNet-A": "imagenet_a_synsets.txt"}


def shifted_classes(title: str) -> tuple[str, ...]:
    """The set's wnids. Only these classes' logits compete, for attacks too."""
    if title not in _CLASS_LISTS:
        return known_set("imagenet").class_names
    return tuple(sorted((pkgutil.get_data("timm.data", f"_info/{_CLASS_LISTS[title]}") or b"").decode().split()))


def is_restricted(class_names: tuple[str, ...]) -> bool:
    """Whether these are exactly the classes of ImageNet-R or ImageNet-A."""
    return any(class_names == shifted_classes(title) for title in _CLASS_LISTS)


def find_shifted(root: Path) -> dict[str, Path]:
    """The folder of each shifted set that is there."""
    found = {title: folder for title, names in FOLDER_NAMES.items() if (folder := published_folder(root, *names))}
    if not found:
        raise InputError(f"found no folder imagenet-r, imagenet-a or sketch in or beside {root}: give --shifted_root")
    return found
