"""What the files of a set have in common: the side of small squares, and the depth of files of 16 or 32 bits."""

from collections.abc import Sequence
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
    side = None
    if find_side and len(sizes) == 1:
        width, height = sizes.pop()
        side = width if width == height <= LARGEST_SMALL_SIDE else None
    return [_with_format(part, side, bit_depth, black_level) for part in parts], assumptions


def _with_format(images: ImageSet, side: int | None, bit_depth: int | None, black_level: int) -> ImageSet:
    if not isinstance(images, FileImages):
        return images
    return replace(images, side=side or images.side, bit_depth=bit_depth, black_level=black_level)
