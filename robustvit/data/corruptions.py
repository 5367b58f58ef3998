"""The corrupted test sets of Hendrycks and Dietterich (2019), in their published layouts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from robustvit.data.directories import class_folders, subfolders
from robustvit.data.images import ArrayImages, ImageSet, read_class_folders
from robustvit.data.known import PHOTO_SIZE, KnownSet, squash
from robustvit.errors import InputError, first_line

# The 15 corruptions that count, with AlexNet's error, by which ImageNet-C alone is normalised.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
CORRUPTIONS = (*ALEXNET_ERRORS, "speckle_noise", "gaussian_blur", "spatter", "saturate")
SEVERITIES = (1, 2, 3, 4, 5)
# ImageNet-C comes in five archives, which users often unpack into folders of these names.
GROUPS = ("noise", "blur", "weather", "digital", "extra")


def published_folder(root: Path, *names: str) -> Path | None:
    """The folder with one of these names that is `root`, or lies in it or beside it. Archives often nest it twice."""
    wanted = set(map(squash, names))
    root = root.expanduser().absolute()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")

    def named(folders: list[Path]) -> Path | None:
        return next((folder for folder in folders if squash(folder.name) in wanted), None)

    found = named([root, *subfolders(root)]) or named(subfolders(root.parent))
    return None if found is None else named(subfolders(found)) or found


def find_corruptions(root: Path, known: KnownSet) -> dict[str, Path]:
    """The file or folder of each corruption that is there."""
    if known.corrupted is None:
        raise InputError(
            f"corrupted sets are published for cifar10, cifar100, tiny_imagenet and imagenet, not {known.name}"
        )
    title, suffix = f"{known.title}-C", known.corrupted
    for folder in filter(None, (root.expanduser(), published_folder(root, title))):
        paths = [(name, folder / group / (name + suffix)) for name in CORRUPTIONS for group in ("", *GROUPS)]
        if found := {name: path for name, path in paths if path.exists()}:
            return found
    raise InputError(f"found no {title} (with fog{suffix} and the like) in or beside {root}: give --shifted_root")


def read_severities(path: Path, known: KnownSet, class_names: Sequence[str]) -> Iterator[ImageSet]:
    """One corruption at severities 1 to 5. Folders of other classes are skipped."""
    if path.suffix == ".npy":
        yield from _read_stacked(path, known)
        return
    for severity in SEVERITIES:
        # The files are already cropped, so they are used whole.
        yield read_class_folders(path / str(severity), class_names, known.side or PHOTO_SIZE, skip_unknown=True)


def unknown_classes(path: Path, class_names: Sequence[str]) -> set[str]:
    """The folders that `read_severities` skips. Copies of Tiny-ImageNet-C have 800 under frost."""
    if path.suffix == ".npy":
        return set()
    return {name for severity in SEVERITIES for name in class_folders(path / str(severity))} - set(class_names)


def _read_stacked(path: Path, known: KnownSet) -> Iterator[ImageSet]:
    images, labels_path = _map_array(path), path.with_name("labels.npy")
    labels = _map_array(labels_path)
    count = len(images) // len(SEVERITIES) if images.ndim == 4 else 0
    if images.dtype != np.uint8 or not count or images.shape != (count * len(SEVERITIES), 32, 32, 3):
        raise InputError(f"{path} must be uint8 of shape (5 x N, 32, 32, 3), not {images.dtype} {images.shape}")
    if labels.shape not in ((len(images),), (count,)) or labels.dtype.kind not in "iu":
        raise InputError(f"{labels_path} must hold {len(images)} whole numbers, one for each image of {path.name}")
    # The two sets' files look alike, and only their labels tell them apart.
    if labels.min() < 0 or labels.max() >= known.class_count or labels.max() < 10 < known.class_count:
        raise InputError(f"{labels_path} runs from {labels.min()} to {labels.max()}: this is not {known.title}-C")
    for first in range(0, len(images), count):
        yield ArrayImages.of(images[first : first + count], np.resize(labels, len(images))[first : first + count])


def _map_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as a NumPy array: {first_line(error)}") from error
