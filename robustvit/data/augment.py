"""Augmentations beyond the loaders' crop and flip. They work on a whole batch, on the device that holds it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from robustvit.data.spec import MIXING, Augmentation

# A transform draws once for all that it is given. A batch is shuffled, so its groups need only be many.
GROUPS = 16
# IDBH moves up to this share of the side in all, which is 10 px of CIFAR's 32.
LARGEST_SHIFT = 10 / 32


def augmented(
    names: Sequence[Augmentation], images: Tensor, labels: Tensor, classes: int | None
) -> tuple[Tensor, Tensor]:
    """Mixing comes last, and makes the labels (N, classes) of shares. With no `classes`, they stay as they are."""
    # Under autocast, torchvision takes an image whose type differs from its grid's for integers, and rounds it.
    with torch.autocast(images.device.type, enabled=False):
        for name in names:
            if name not in MIXING:
                images = torch.cat([_TRANSFORMS[name](group) for group in images.chunk(GROUPS)])
    if mixes := [_MIXES[name](num_classes=classes or 2) for name in names if name in MIXING]:
        images, mixed = v2.RandomChoice(mixes)(images, labels if classes else labels.new_zeros(len(labels)))
        labels = mixed if classes else labels
    return images.clamp(0, 1), labels


def crop_shift(images: Tensor) -> Tensor:
    """Cut some rows and columns off, and put the rest anywhere in a black frame (Li and Spratling 2023)."""
    height, width = images.shape[2:]
    strength = _up_to(round(LARGEST_SHIFT * min(height, width)))
    rows = _up_to(strength)
    columns = strength - rows
    top, left, above, beside = _up_to(rows), _up_to(columns), _up_to(rows), _up_to(columns)
    kept = images[..., top : top + height - rows, left : left + width - columns]
    return F.pad(kept, [beside, above, columns - beside, rows - above])


def _up_to(highest: int) -> int:
    return int(torch.randint(highest + 1, ()))


def _between(low: float, high: float) -> float:
    return torch.empty(()).uniform_(low, high).item()


def _either_way(size: float) -> float:
    return size if _up_to(1) else -size


def _sheared(images: Tensor) -> Tensor:
    angles = [_either_way(math.degrees(_between(0.05, 0.15))), 0.0]
    return F.affine(images, 0.0, [0, 0], 1.0, angles if _up_to(1) else angles[::-1])


# IDBH's changes of colour and shape, as its authors set them for CIFAR-10. Each is as likely as any other.
_COLOUR_OR_SHAPE: list[Callable[[Tensor], Tensor]] = [
    lambda images: F.adjust_saturation(images, _between(0.1, 1.9)),
    lambda images: F.adjust_brightness(images, _between(0.5, 1.9)),
    lambda images: F.adjust_contrast(images, _between(0.5, 1.9)),
    lambda images: F.adjust_sharpness(images, _between(0.1, 1.9)),
    F.autocontrast,
    F.equalize,
    _sheared,
    lambda images: F.rotate(images, _either_way(1 + _up_to(9))),
]
_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "randaugment": v2.RandAugment(),
    "idbh": v2.Compose([crop_shift, v2.RandomChoice(_COLOUR_OR_SHAPE), v2.RandomErasing()]),
    "erasing": v2.RandomErasing(),
}
_MIXES = {"cutmix": v2.CutMix, "mixup": v2.MixUp}
