"""What images and labels that come from Python must be, and the cure where they are not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustvit.errors import InputError, first_line
from robustvit.imaging.decoding import opaque, upright_turn

# Resizing and undoing a normalisation leave pixels this little outside [0, 1].
PIXEL_SLACK = 1e-4
IMAGE_KEYS = ("pixel_values", "image", "img")
LABEL_KEYS = ("label", "labels", "fine_label")
_IF_NORMALISED = (
    "if they are normalised, do that inside the model: drop the Normalize, and use robustvit.wrap(net, mean=, std=)"
)


def as_tensor(name: str, values: Any) -> Tensor:
    # torch takes neither a mirrored view nor, without a warning, an array that cannot be written to.
    if isinstance(values, np.ndarray) and (min(values.strides, default=0) < 0 or not values.flags.writeable):
        values = values.copy()
    try:
        return torch.as_tensor(values).detach().as_subclass(Tensor)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers: {first_line(error)}") from error


def require_pixels(images: Tensor) -> None:
    """Refuse anything but (N, C, H, W) floats in [0, 1]. Nothing is copied."""
    if images.ndim != 4 or not images.numel():
        raise InputError(f"images must have shape (N, C, H, W) and not be empty, but have {tuple(images.shape)}")
    if not images.is_floating_point():
        raise InputError(f"images must be floats in [0, 1], not {images.dtype}: divide them by 255")
    low, high = (end.item() for end in images.aminmax())
    if np.isnan(low):
        raise InputError("images contain NaN: look for a division by zero in their transform")
    if low < -PIXEL_SLACK or high > 1 + PIXEL_SLACK:
        cure = "divide them by 255" if low >= 0 and high > 16 else _IF_NORMALISED
        raise InputError(f"pixels must lie in [0, 1], but run from {low:.3g} to {high:.3g}: {cure}")


def require_channels_first(shape: Sequence[int]) -> None:
    """Of one image. Any number of channels passes, unless the last axis alone is short enough to be colours."""
    if len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) > 4:
        raise InputError(
            f"images of shape {tuple(shape)} have their channels last, and must be (C, H, W): "
            "use ToTensor(), or permute(2, 0, 1) for one image and permute(0, 3, 1, 2) for a batch"
        )


def checked_labels(given: Any, count: int) -> np.ndarray:
    """An int64 copy of `count` class indices, or of (count, labels) of 0 and 1."""
    labels = as_tensor("labels", given)
    if labels.ndim == 2 and len(labels) == count and labels.shape[1] > 1:
        if ((labels != 0) & (labels != 1)).any():
            raise InputError(f"labels of shape {tuple(labels.shape)} must be 0 or 1: for soft ones, take their argmax")
        return labels.long().cpu().numpy().copy()
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"labels must be {count} class indices, one for each image, not of shape {tuple(labels.shape)}"
        )
    if (labels != labels.long()).any():
        raise InputError("labels must be whole numbers: give each image the index of its class")
    labels = labels.long().flatten().clone()
    if count and labels.min() < 0:
        raise InputError(
            f"labels run from {int(labels.min())} to {int(labels.max())}, but classes are numbered from 0: "
            "renumber them, and leave out images that have no label"
        )
    return labels.cpu().numpy()


def image_and_label(item: Any) -> tuple[Any, Any]:
    """Of a data set's item, or of a batch. What follows them in a tuple, such as an index or a path, is dropped."""
    if isinstance(item, Mapping):
        image = next((key for key in IMAGE_KEYS if key in item), None)
        label = next((key for key in LABEL_KEYS if key in item), None)
        if image is None or label is None:
            raise InputError(
                f"the data's items have the keys {', '.join(map(str, item))}: name the image "
                f"{' or '.join(IMAGE_KEYS)}, and its class {' or '.join(LABEL_KEYS)}"
            )
        return item[image], item[label]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"each item of the data must be (image, label), not a lone {type(item).__name__}")
    return item[0], item[1]


def image_alone(item: Any) -> Any:
    """Of an item or a batch that may have no label."""
    if isinstance(item, Mapping):
        return image_and_label({**item, LABEL_KEYS[0]: 0})[0]
    return item[0] if isinstance(item, tuple | list) else item


def image_tensor(image: Any) -> Tensor:
    """(C, H, W). Pillow's images are scaled to [0, 1], with one channel if they are grey and three if not."""
    if isinstance(image, Image.Image):
        white = {"F": 1, "I": 65535}.get(image.mode[0], 255)
        if white == 255:
            image = image.convert("L") if image.mode in ("1", "L") else opaque(image)
        return torch.from_numpy(np.atleast_3d(np.array(image, np.float32))).permute(2, 0, 1) / white
    tensor = as_tensor("each image", image)
    require_channels_first(tensor.shape)
    if tensor.ndim != 3:
        cure = ": give a grey image its channel with image[None]" if tensor.ndim == 2 else ""
        raise InputError(f"each image must have shape (C, H, W), not {tuple(tensor.shape)}{cure}")
    return tensor


def levels(image: Tensor) -> np.ndarray:
    """From (C, H, W) in [0, 1] to (H, W, C) from 0 to 255."""
    return image.float().clamp(0, 1).mul(255).permute(1, 2, 0).cpu().numpy()


def levels_if_image(image: Any) -> np.ndarray | None:
    """The upright `levels` of what a transform is given: a Pillow image, or bytes as OpenCV or torchvision decode."""
    if isinstance(image, Image.Image) and image.mode[0] not in "IF":
        turn = upright_turn(image)
        return np.asarray(opaque(image if turn is None else image.transpose(turn)))
    if isinstance(image, Tensor) and image.ndim == 3 and image.dtype == torch.uint8:
        image = image.permute(1, 2, 0).cpu().numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim > 1:
        return np.atleast_3d(image.copy()) if image.shape[2:] in ((), (1,), (3,)) else None
    return None


def label_numbers(label: Any) -> float | list[float]:
    """One item's class index, or its many labels."""
    if isinstance(label, str):
        raise InputError(f"labels must be class indices, not names such as {label!r}: number the classes from 0")
    tensor = as_tensor("each label", label)
    return tensor.item() if tensor.numel() == 1 else tensor.flatten().tolist()
