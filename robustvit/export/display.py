"""Class names and tensors as they are shown to people."""

from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from robustvit.data.known import imagenet_info


def readable(class_names: Sequence[str]) -> list[str]:
    """ImageNet's wnids in words, and any other name as it is.

    >>> readable(["n01440764", "cat, grey"])
    ['tench', 'cat, grey']
    """
    words = imagenet_info("imagenet-1k").label_descriptions(as_dict=True)
    assert isinstance(words, dict)
    return [words[name].partition(",")[0] if name in words else name for name in class_names]


def as_picture(image: Tensor) -> Image.Image:
    """From (3, H, W) in [0, 1]."""
    return Image.fromarray(image.mul(255).round().byte().permute(1, 2, 0).numpy())
