"""From a DataSpec to checked training, validation and test images."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from robustvit.data.folders import ImageFolders
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.known import PHOTO_SIZE, KnownSet, known_set
from robustvit.data.sources import Source, find_source
from robustvit.data.splits import hold_out, record_split, unseen_images
from robustvit.specs.data import DataSpec
from robustvit.specs.errors import InputError

LARGEST_SMALL_SIDE = 128
IMAGENETTE_VERSIONS = {500: "version 1", 3925: "version 2"}  # By the number of test images.


@dataclass(frozen=True)
class Dataset:
    """A set, ready for training.

    Args:
        size: Side of the loaders' images.
        note: One line that tells the user what was read from where.
        split: For files with no test folder, the record that `open_test_set` needs. Checkpoints store it.
        flip: Whether a mirrored image keeps its class.
    """

    class_names: tuple[str, ...]
    native_size: int
    size: int
    train: ImageSet
    validation: ImageSet
    test: ImageSet
    note: str
    split: dict[str, Any] | None = None
    flip: bool = True


class TestSet(NamedTuple):
    images: ImageSet
    class_names: tuple[str, ...]
    native_size: int


def open_dataset(spec: DataSpec) -> Dataset:
    """Find or download the set, split it, and refuse bad files."""
    known = known_set(spec.name)
    source = find_source(known, spec)
    if isinstance(source, ImageFolders) and source.train and source.test in (None, source.train):
        return _open_unsplit(known, source, spec)
    train, test = source.read("train"), source.read("test")
    remark = ""
    if train is None and test is not None and spec.stand_ins:
        train, test = hold_out(test, len(test) // 5, spec.split_seed)
        remark = "; test images stand in for the missing training images"
    if train is None or test is None:
        raise InputError(f"{source.place} holds no {'training' if train is None else 'test'} images of {known.title}")
    if known.name == "imagenette":
        remark += f"; {IMAGENETTE_VERSIONS.get(len(test), 'a subset of unknown version')}"
    return _assemble(known, source, spec, train, test, remark)


def open_test_set(spec: DataSpec, split: dict[str, Any] | None = None) -> TestSet:
    """The test images, with no need of the training files. `split` is a checkpoint's `Dataset.split`."""
    known = known_set(spec.name)
    source = find_source(known, spec)
    images: ImageSet | None = source.read("test")
    class_names = source.class_names
    if split is not None and isinstance(source, ImageFolders) and (files := images or source.read("train")):
        assert isinstance(files, FileImages)
        images, class_names = unseen_images(files, class_names, split), tuple(split["class_names"])
    if images is None:
        raise InputError(f"{source.place} holds training images but no test images")
    (images,) = _checked(images, find_side=known.name == "folder" and not (split and split["photos"]))
    return TestSet(images, class_names, images.side or PHOTO_SIZE)


def _open_unsplit(known: KnownSet, source: ImageFolders, spec: DataSpec) -> Dataset:
    images = source.read("train")
    assert images is not None
    train, test = hold_out(images, len(images) // 5, spec.split_seed)
    dataset = _assemble(known, source, spec, train, test, f"; no test folder, so split with seed {spec.split_seed}")
    return replace(dataset, split=record_split(train, test, source.class_names, photos=dataset.train.side is None))


def _assemble(known: KnownSet, source: Source, spec: DataSpec, train: ImageSet, test: ImageSet, remark: str) -> Dataset:
    if len(source.class_names) < 2:
        raise InputError(f"{source.place} holds the one class {source.class_names[0]}: training needs two or more")
    if len(train) < 2:
        raise InputError(f"{source.place} holds too few images to train on some and hold others out")
    train, validation = hold_out(train, min(spec.validation_images, len(train) // 10), spec.split_seed)
    if spec.train_images is not None:
        train = train.sample(spec.train_images, spec.split_seed)
    train, validation, test = _checked(train, validation, test, find_side=known.name == "folder")
    native_size = train.side or PHOTO_SIZE
    note = (
        f"{known.title} from {source.place}: {len(train):,} training, {len(validation):,} validation and "
        f"{len(test):,} test images of {len(source.class_names):,} classes{remark}"
    )
    size = spec.size or native_size
    return Dataset(source.class_names, native_size, size, train, validation, test, note, flip=known.name != "digits")


def _checked(*parts: ImageSet, find_side: bool) -> tuple[ImageSet, ...]:
    """Check the files' headers. With `find_side`, images that are all the same small square are used whole."""
    sizes = {size for part in parts if isinstance(part, FileImages) for size in part.check()}
    if find_side and len(sizes) == 1:
        width, height = sizes.pop()
        if width == height <= LARGEST_SMALL_SIDE:
            return tuple(replace(part, side=width) for part in parts)
    return parts
