"""Facts about the sets that can be asked for by name."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from robustvit.data.spec import FROM_PYTHON
from robustvit.errors import InputError

if TYPE_CHECKING:
    from timm.data import ImageNetInfo

PHOTO_SIZE = 224

CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
CIFAR100_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
    caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant
    flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man
    maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree
    plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail
    snake spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout
    tulip turtle wardrobe whale willow_tree wolf woman worm
"""
IMAGENETTE_CLASSES = (
    "n01440764 n02102040 n02979186 n03000684 n03028079 n03394916 n03417042 n03425413 n03445777 n03888257"
)


@dataclass(frozen=True)
class KnownSet:
    """A set's facts. What reads a set asks these, and never its name.

    Args:
        side: Of its square images. None for photos, and where the files decide.
        classes: Gives the class names in label order, or none where the files decide.
        folders: Matches the `squash`ed names of the folders between a root and the set's files.
        batches: Patterns for the names of each part's batches, if it comes in CIFAR's formats.
        wnids: Whether it is of the ImageNet family, whose labelled test images lie in `val`.
        corrupted: The suffix of each corruption in its corrupted set, which is empty for folders. None if it has none.
        versions: Their names, by the number of test images.
        own: Whether it is a user's, whose layout and image size are found out.
        advice: For a root that does not hold it.
    """

    name: str
    title: str
    class_count: int
    side: int | None = None
    classes: Callable[[], Sequence[str]] = tuple
    folders: str = ""
    batches: dict[str, str] = field(default_factory=dict, compare=False)
    wnids: bool = False
    corrupted: str | None = None
    versions: tuple[tuple[int, str], ...] = ()
    flip: bool = True
    own: bool = False
    url: str | None = None
    md5: str = ""
    advice: str = "leave --data.root out to download the set"

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(self.classes())


@cache
def imagenet_info(subset: str) -> "ImageNetInfo":
    """timm's wnids and their words. It reads all of ImageNet-22k's for each instance."""
    from timm.data import ImageNetInfo  # Slow to import, and no other set needs it.

    return ImageNetInfo(subset)


def _imagenet_classes() -> list[str]:
    return imagenet_info("imagenet-1k").label_names()


KNOWN_SETS = (
    KnownSet("digits", "Digits", 10, 8, "0 1 2 3 4 5 6 7 8 9".split, flip=False),
    KnownSet(
        "cifar10",
        "CIFAR-10",
        10,
        32,
        CIFAR10_CLASSES.split,
        folders="cifar10(batchespy|batchesbin|python|binary|png|dataset)?|plaintext",
        batches={"train": r"data_batch_\d+(\.bin)?|train.*\.parquet", "test": r"test_batch(\.bin)?|test.*\.parquet"},
        corrupted=".npy",
        url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        md5="c58f30108f718f92721af3b95e74349a",
    ),
    KnownSet(
        "cifar100",
        "CIFAR-100",
        100,
        32,
        CIFAR100_CLASSES.split,
        folders="cifar100(python|binary|png|dataset)?",
        batches={"train": r"train(\.bin|.*\.parquet)?", "test": r"test(\.bin|.*\.parquet)?"},
        corrupted=".npy",
        url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        md5="eb9058c3a382ffc7106e4002c42a8d85",
    ),
    KnownSet(
        "imagenette",
        "ImageNette",
        10,
        classes=IMAGENETTE_CLASSES.split,
        folders="imagenette2?(160|320)?",
        wnids=True,
        versions=((500, "version 1"), (3925, "version 2")),
        url="https://s3.amazonaws.com/fast-ai-imageclas/imagenette2.tgz",
        md5="fe2fc210e6bb7c5664d602c3cd71e612",
    ),
    KnownSet(
        "tiny_imagenet",
        "Tiny-ImageNet",
        200,
        64,
        folders="tinyimagenet(200)?",
        wnids=True,
        corrupted="",
        url="http://cs231n.stanford.edu/tiny-imagenet-200.zip",
        md5="90528d7ca1a48142e341f4ef8d21d0de",
    ),
    KnownSet(
        "imagenet",
        "ImageNet",
        1000,
        classes=_imagenet_classes,
        folders="imagenet(1k|2012)?|ilsvrc(2012)?|data|clsloc",
        wnids=True,
        corrupted="",
        advice="download the set from image-net.org, and give the folder that holds train and val",
    ),
    KnownSet(
        "folder",
        "Your images",
        10,
        flip=False,
        own=True,
        advice="images belong in <root>/<class>/, or beside a CSV of labels",
    ),
    KnownSet(FROM_PYTHON, "Images given from Python", 10, flip=False),
)


def squash(name: str) -> str:
    """A name without its case and punctuation.

    >>> squash("CIFAR-10") == squash("cifar_10")
    True
    """
    return re.sub("[^a-z0-9]", "", name.lower())


def known_set(name: str) -> KnownSet:
    """The set that a user means by `name`.

    >>> known_set("Tiny-ImageNet-200").name
    'tiny_imagenet'
    """
    for known in KNOWN_SETS:
        if squash(name).removesuffix("200").removesuffix("1k") == squash(known.name):
            return known
    names = [known.name for known in KNOWN_SETS if known.name != FROM_PYTHON]
    raise InputError(f"data.name must be one of {', '.join(names)}, not {name!r}")


def name_and_root(given: str | os.PathLike[str]) -> tuple[str, str | None]:
    """`data.name` and `data.root`, for a known set's name or a path that is given from Python."""
    return (str(given), None) if any(given == known.name for known in KNOWN_SETS) else ("folder", os.fspath(given))
