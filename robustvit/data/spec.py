"""Which images a run reads, and how."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from robustvit.errors import InputError, require_range

# The `name` of data that a caller of `robustvit.fit` gave as objects, and that no command can find again.
FROM_PYTHON = "given"
STAND_INS = "The images are generated stand-ins, so the figures mean nothing."
Augmentation = Literal["randaugment", "idbh", "erasing", "cutmix", "mixup"]
MIXING = ("cutmix", "mixup")


@dataclass(frozen=True)
class DataSpec:
    """The images.

    Args:
        name: digits, cifar10, cifar100, imagenette, tiny_imagenet, imagenet, or folder for your own classes.
        root: Where the set lies. Without it, sets that can be downloaded go to the user's cache folder.
        batch_size: Images in one step, in total over all devices.
        size: Side in pixels of the loader's images, which the attacker works on. Default: the set's own.
        augment: Crop the training images at random, and mirror them as `flip` says. A list, such as
            [idbh,cutmix], adds randaugment, idbh, erasing, cutmix or mixup to that.
        backend: The loader. auto picks by the set and the machine.
        workers: Decoding threads for each device. Default: from the number of cores.
        validation_images: Most training images to hold out for choosing best.ckpt.
        train_images: Train on a seeded sample of this many images. Default: all.
        split_seed: Seeds the held-out images, and the test split of a folder that has none.
        stand_ins: Without a root, use generated images and download nothing. For smoke tests.
        extra: An .npz of more training images: `image`, uint8 (N, side, side, 3), and `label`.
        extra_share: Their share of each batch. An epoch is still one pass over the set's own images.
        whole: Squeeze each photo into the square, in place of cutting out its centre. Training crops are then mild.
        balance: Repeat a rare class's training images, up to ten times, until it has this share of the largest's.
        flip: Mirror training images at random. Default: in known sets but the digits, as it can change your classes.
        group: A column, such as patient, whose images stay in one part. For class folders, `folder` takes the folders
            inside each class.
        label: The column of classes in your CSV or parquet files. Default: one that is named label, class or the like.
        bit_depth: The bits in use in files of 16 or 32 bits, such as 12. Default: the fewest that hold the whole set.
        find_copies: false holds images out with no regard to copies or earlier runs, so validation may flatter.
            Evaluation still leaves out what was seen. Default: copies stay in one part, except in known sets.
        exact_folder_names: Only folders named train, training, test, testing, val, valid or validation are parts.
    """

    name: str = "digits"
    root: str | None = None
    batch_size: int = 128
    size: int | None = None
    augment: bool | list[Augmentation] = True
    backend: Literal["auto", "dali", "torch"] = "auto"
    workers: int | None = None
    validation_images: int = 1000
    train_images: int | None = None
    split_seed: int = 0
    stand_ins: bool = False
    extra: str | None = None
    extra_share: float = 0.7
    whole: bool = False
    balance: float = 0.0
    flip: bool | None = None
    group: str | None = None
    label: str | None = None
    bit_depth: int | None = None
    find_copies: bool | None = None
    exact_folder_names: bool | None = None

    def __post_init__(self) -> None:
        if self.backend not in ("auto", "dali", "torch"):
            raise InputError(f"data.backend must be auto, dali or torch, not {self.backend!r}")
        # As from a shell variable that is not set. It would stand for the working directory.
        if "" in (self.root, self.extra):
            raise InputError(f"data.{'root' if self.root == '' else 'extra'} is empty: give a path, or leave it out")
        require_range("data.batch_size", self.batch_size, 1)
        require_range("data.size", self.size, 1, 4096)
        require_range("data.workers", self.workers, 1, 1024)
        require_range("data.validation_images", self.validation_images, 1, 1000)
        require_range("data.train_images", self.train_images, 1)
        require_range("data.extra_share", self.extra_share, 0, 0.99)
        require_range("data.balance", self.balance, 0, 1)
        require_range("data.split_seed", self.split_seed, 0, 2**32 - 1)
        require_range("data.bit_depth", self.bit_depth, 8, 32)
        if self.group is not None and self.find_copies is False:
            raise InputError("data.group keeps images together, which data.find_copies=false forbids: leave one out")

    @property
    def augmentations(self) -> list[Augmentation]:
        """Those beyond the loaders' crop and flip."""
        return [] if isinstance(self.augment, bool) else list(self.augment)

    def resuming(self, stored: "DataSpec") -> Self:
        """With a stored run's mirroring and ways of splitting, where these are left to the default."""
        keys = [key for key in ("flip", "find_copies", "exact_folder_names") if getattr(self, key) is None]
        return replace(self, **{key: getattr(stored, key) for key in keys})

    def extra_images(self, devices: int) -> int:
        """How many of each device's batch come from `extra`. At least one is the set's own."""
        device_batch = self.batch_size // devices
        return min(round(self.extra_share * device_batch), device_batch - 1) if self.extra else 0

    @property
    def is_generated(self) -> bool:
        """Whether stand-ins take the place of real images. The digits are always at hand."""
        return self.stand_ins and self.root is None and self.name not in ("digits", FROM_PYTHON)
