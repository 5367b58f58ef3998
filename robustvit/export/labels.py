"""Class names as they are shown to people."""

from collections.abc import Sequence

from timm.data import ImageNetInfo


def readable(class_names: Sequence[str]) -> list[str]:
    """ImageNet's wnids in words, and any other name as it is.

    >>> readable(["n01440764", "cat, grey"])
    ['tench', 'cat, grey']
    """
    words = ImageNetInfo().label_descriptions(as_dict=True)
    assert isinstance(words, dict)
    return [words[name].partition(",")[0] if name in words else name for name in class_names]
