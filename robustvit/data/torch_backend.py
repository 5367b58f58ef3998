"""Batches from plain torch. Small sets live on the device as uint8; large ones stream through threads."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustvit.data.batches import Share
from robustvit.data.images import ArrayImages, ImageSet
from robustvit.data.threads import map_ahead, scan
from robustvit.data.transforms import Transform, to_float

# CIFAR stays in memory anywhere, and Tiny-ImageNet on a GPU.
RESIDENT_BYTES_CPU = 2**28
RESIDENT_BYTES_GPU = 2**31
BATCHES_AHEAD = 2


def is_resident(images: ImageSet, device: torch.device) -> bool:
    """Whether the torch back end keeps all these pixels on the device."""
    limit = RESIDENT_BYTES_GPU if device.type == "cuda" else RESIDENT_BYTES_CPU
    return images.side is not None and len(images) * 3 * images.side**2 <= limit


class TorchBackend:
    def __init__(self, images: ImageSet, transform: Transform, device: torch.device, workers: int) -> None:
        self.images, self.transform, self.device, self.workers = images, transform, device, workers
        self._side = images.side or transform.size
        self._image_type = np.dtype((np.uint8, (self._side, self._side, 3)))

    def batches(self, share: Share) -> Iterator[Tensor]:
        """The share goes to the device once, so a step on a resident set neither copies to it nor waits for it."""
        batches: Iterator[Tensor]
        if is_resident(self.images, self.device):
            batches = (self._resident.index_select(0, rows) for rows in self._upload(share.indices, share))
        else:
            batches = self._stream(share)
        if self.transform.crop or self.transform.flip:
            batches = self._crop_and_flip(batches, share)
        return (to_float(pixels, self.transform.size) for pixels in batches)

    @cached_property
    def _resident(self) -> Tensor:
        """Every image, uint8 (N, 3, side, side)."""
        images = self.images
        if isinstance(images, ArrayImages):
            array = images.array
        else:
            decoded = scan(lambda index: images.pixels(index, self.transform), range(len(images)), "Decoding")
            array = np.fromiter(decoded, self._image_type, len(images))
        return torch.from_numpy(np.ascontiguousarray(array.transpose(0, 3, 1, 2))).to(self.device)

    def _upload(self, values: np.ndarray, share: Share) -> tuple[Tensor, ...]:
        return torch.from_numpy(values).to(self.device).split(share.sizes)

    def _stream(self, share: Share) -> Iterator[Tensor]:
        def decode(row: int) -> np.ndarray:
            return self.images.pixels(share.indices[row], self.transform, int(share.draws[row]))

        decoded = map_ahead(decode, range(len(share.indices)), self.workers, BATCHES_AHEAD * max(share.sizes))
        for size in share.sizes:
            pixels = torch.from_numpy(np.fromiter(decoded, self._image_type, size))
            if self.device.type == "cuda":
                pixels = pixels.pin_memory().to(self.device, non_blocking=True)
            yield pixels.to(self.device).permute(0, 3, 1, 2)

    def _crop_and_flip(self, batches: Iterator[Tensor], share: Share) -> Iterator[Tensor]:
        """Both in one gather from the flattened, padded images. Photos were cropped as they were decoded."""
        side = self._side
        padding = self.transform.padding(side) if self.images.side else 0
        stride = side + 2 * padding
        line = torch.arange(side, device=self.device)
        window = line[:, None] * stride + line
        windows = torch.stack([window, window.flip(1)]).view(2, 1, -1)
        starts = self.transform.corners(share.draws, side) @ (stride, 1) if padding else np.zeros_like(share.draws)
        flips = self.transform.mirrored(share.draws).astype(np.int64)
        moves = zip(self._upload(starts[:, None, None], share), self._upload(flips, share), strict=True)
        for pixels, (start, flip) in zip(batches, moves, strict=True):
            sources = (windows.index_select(0, flip) + start).expand(-1, 3, -1)
            yield functional.pad(pixels, [padding] * 4).flatten(2).gather(2, sources).view(pixels.shape)
