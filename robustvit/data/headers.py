"""What the files of a set have in common: the side of small squares, and the depth of files of 16 or 32 bits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from robustvit.data.images import FileImages, ImageSet
from robustvit.data.threads import scan
from robustvit.imaging.decoding import Levels, depth_in_use
from robustvit.imaging.preprocess import Preprocess

LARGEST_SMALL_SIDE = 128


def checked(
    parts: Sequence[ImageSet], *, find_side: bool, bit_depth: int | None = None, model: Preprocess | None = None
) -> tuple[list[ImageSet], list[str]]:
    """The parts with one side and depth, and what was assumed. A file that is no image is refused.

    Args:
        find_side: Whether images that are all the same small square are used whole.
        bit_depth: The user's. Without it, the `model`'s counts, and without that the set's own values.
    """
    sizes, deep = set(), []
    for part in parts:
        if isinstance(part, FileImages):
            for row, (size, is_deep) in enumerate(scan(part.header, range(len(part)), "Checking")):
                sizes.add(size)
                if is_deep:
                    deep.append(part.path(row))
    black_level, assumptions = 0, []
    if model is not None and model.bit_depth is not None:
        bit_depth, black_level = bit_depth or model.bit_depth, model.black_level
    elif deep:
        found, black_level = depth_in_use(scan(Levels.read, deep, "Measuring depth"))
        if bit_depth is None:
            assumptions.append(
                f"The {len(deep):,} files of more than 8 bits are taken to use {found}, the fewest that hold their "
                "values. If they have another depth, give it as --data.bit_depth."
            )
        bit_depth = bit_depth or found
    side = small_side(sizes) if find_side and sizes else None
    return [
        replace(part, side=side or part.side, bit_depth=bit_depth, black_level=black_level)
        if isinstance(part, FileImages)
        else part
        for part in parts
    ], assumptions


def small_side(sizes: Iterable[tuple[int, int]]) -> int | None:
    """The side of images that are all the same small square. None for photos, as soon as one is met."""
    sizes = iter(sizes)
    width, height = first = next(sizes)
    return width if width == height <= LARGEST_SMALL_SIDE and all(size == first for size in sizes) else None
