"""Which images a run reads, and how."""

from dataclasses import dataclass
from typing import Literal

from robustvit.errors import InputError, require_range

# The `name` of data that a caller of `robustvit.fit` gave as objects, and that no command can find again.
GIVEN = "given"
# The keys that 0.1.0 lacks, with the values that it behaved as.
LATER_KEYS = {"whole": False, "balance": 0.0}
STAND_INS = "The images are generated stand-ins, so the figures mean nothing."


@dataclass(frozen=True)
class DataSpec:
    """The images.

    Args:
        name: digits, cifar10, cifar100, imagenette, tiny_imagenet, imagenet, or folder for your own classes.
        root: Where the set lies. Without it, sets that can be downloaded go to the user's cache folder.
        batch_size: Images in one step, in total over all devices.
        size: Side in pixels of the loader's images, which the attacker works on. Default: the set's own.
        augment: Crop and flip the training images.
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
    """

    name: str = "digits"
    root: str | None = None
    batch_size: int = 128
    size: int | None = None
    augment: bool = True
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

    @property
    def is_generated(self) -> bool:
        """Whether stand-ins take the place of real images. The digits are always at hand."""
        return self.stand_ins and self.root is None and self.name not in ("digits", GIVEN)
