"""Which pixels may change."""

from __future__ import annotations

import base64
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robustvit.errors import InputError, first_line
from robustvit.imaging.decoding import image_header, laid_on, upright_turn

if TYPE_CHECKING:
    from torch import Tensor

MOST_VALUES = 2**31


class Mask:
    """True where a value may change: (H, W), (C, H, W) for all images, or (N, H, W), (N, C, H, W) for each."""

    def __init__(self, given: Any) -> None:
        """From an array or a tensor, a picture or .npy file, or what `plain` gives."""
        try:
            values = _read(given)
        except (InputError, OSError, ValueError, TypeError, KeyError, zlib.error) as error:
            raise InputError(f"cannot read the mask: {first_line(error)}") from error
        if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4 or not values.size:
            raise InputError(f"the mask must be numbers of shape (H, W), or one for each image, not {values.shape}")
        if not ((values == 0) | (values == values.max())).all() or values.max() not in (0, 1, 255):
            raise InputError("the mask must be 1 or white where a pixel may change and 0 elsewhere, with no greys")
        self.values = values != 0
        self._on_devices: dict[Any, Tensor] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"mask {self.digest[:6]} ({self.values.mean():.0%} of the image)"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.values.shape).encode() + np.packbits(self.values).tobytes()).hexdigest()

    def plain(self) -> dict[str, Any]:
        bits = zlib.compress(np.packbits(self.values).tobytes())
        return {"shape": list(self.values.shape), "bits": base64.b64encode(bits).decode()}

    def fitted(self, shape: Sequence[int]) -> Mask:
        """With four axes, of which the first two are 1 or those of `shape`."""
        own, (count, channels, *side) = self.values.shape, shape
        readings = {(1, *own), (own[0], 1, *own[1:])} if len(own) == 3 else {(1, 1, *own)[-4:]}
        fitting = [each for each in readings if each[0] in (1, count) and each[1] in (1, channels)]
        if list(own[-2:]) != side or not fitting:
            each_image = f", or {(count, 1, *side)} with one for each image" if count else ""
            raise InputError(f"the mask has shape {own}, and these images need {tuple(side)}{each_image}")
        if len(fitting) > 1:
            raise InputError(f"a mask of shape {own} could be by image or by channel: give it all four axes")
        return Mask(self.values.reshape(fitting[0]))

    def of(self, index: Tensor | slice) -> Mask:
        if self.values.ndim < 4 or len(self.values) == 1:
            return self
        return Mask(self.values[index if isinstance(index, slice) else index.cpu().numpy()])

    def applied(self, change: Tensor) -> Tensor:
        if change.device not in self._on_devices:
            self._on_devices[change.device] = change.new_tensor(self.values) == 0
        return change.masked_fill(self._on_devices[change.device], 0)


def _read(given: Any) -> np.ndarray:
    if isinstance(given, Mapping):
        if not 0 < (size := prod(given["shape"])) <= MOST_VALUES:
            raise ValueError(f"it must hold 1 to {MOST_VALUES:,} values")
        packed = zlib.decompressobj().decompress(base64.b64decode(given["bits"]), size // 8 + 1)
        return np.unpackbits(np.frombuffer(packed, np.uint8))[:size].reshape(given["shape"]).astype(bool)
    if not isinstance(given, str | Path):
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    path = Path(given).expanduser()
    return np.load(path) if path.suffix.lower() == ".npy" else _painted(path)


def _painted(path: Path) -> np.ndarray:
    with image_header(path) as file:
        # Drawing programs leave what was not painted transparent.
        grey = laid_on(file, "black").convert("L")
        turn = upright_turn(file)
    if not grey.getbbox():
        raise ValueError(f"{path} is all black or transparent: paint white where pixels may change")
    return np.asarray(grey if turn is None else grey.transpose(turn))
