"""Batches from an NVIDIA DALI pipeline, on the GPU or on DALI's CPU back end. No other module knows DALI."""

import io
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from nvidia import dali
from nvidia.dali import fn
from nvidia.dali.types import DALIDataType
from torch import Tensor

from robustvit.data.batches import Share
from robustvit.data.images import ArrayImages, FileImages, ImageSet
from robustvit.data.threads import map_ahead
from robustvit.data.transforms import Transform
from robustvit.forks import guard_forks
from robustvit.imaging.decoding import image_header, upright_turn

BATCHES_READ_AHEAD = 3
# The last bytes of a whole file.
ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
PNG_DEPTH_BYTE = 24


class DaliBackend:
    """Each batch is one `run` on inputs that we hand over, so DALI keeps no position from one pass to the next."""

    def __init__(
        self, images: ImageSet, transform: Transform, device: torch.device, workers: int, largest_batch: int
    ) -> None:
        self.images, self.transform, self.device = images, transform, device
        self.workers, self.largest_batch = workers, largest_batch
        # An abandoned pass may still have a batch in the pipeline.
        self._running = threading.Lock()

    def batches(self, share: Share) -> Iterator[Tensor]:
        pipeline = self._pipeline

        def run(batch: tuple[np.ndarray, dict[str, Any]]) -> Any:
            indices, inputs = batch
            with self._running:
                try:
                    return pipeline.run(**inputs)[0]
                except RuntimeError:
                    # DALI does not say which file is damaged, and Pillow does.
                    self.images.read(indices, 1)
                    raise

        batches = share.batches()
        read = map_ahead(lambda batch: (batch[0], self._inputs(*batch)), batches, self.workers, BATCHES_READ_AHEAD)
        for output in map_ahead(run, read, workers=1, ahead=1):
            yield torch.from_dlpack(output.as_tensor()).to(self.device)

    @cached_property
    def _pipeline(self) -> dali.Pipeline:
        guard_forks()
        on_gpu = self.device.type == "cuda"
        device_id = self.device.index if on_gpu else None
        if on_gpu and device_id is None:
            device_id = torch.cuda.current_device()
        # The dynamic executor hands its outputs over for good, so torch can keep them without a copy.
        pipeline = dali.Pipeline(self.largest_batch, self.workers, device_id, prefetch_queue_depth=1, exec_dynamic=True)
        with pipeline:
            pipeline.set_outputs(self._graph(on_gpu))
        pipeline.build()
        return pipeline

    def _graph(self, on_gpu: bool) -> Any:
        side, size = self.images.side, self.transform.size
        images: Any
        if isinstance(self.images, ArrayImages):
            images = fn.external_source(name="images", layout="HWC", dtype=DALIDataType.UINT8)
            images = images.gpu() if on_gpu else images
        else:
            encoded = fn.external_source(name="images", dtype=DALIDataType.UINT8)
            images = fn.decoders.image(
                encoded, device="mixed" if on_gpu else "cpu", jpeg_fancy_upsampling=True, adjust_orientation=False
            )
        start, end = fn.external_source(name="starts"), fn.external_source(name="ends")
        if side is None:
            images = fn.resize(images, size=(size, size), roi_start=start, roi_end=end, antialias=True)
        else:
            images = fn.slice(images, start=start, end=end, axes=(0, 1), out_of_bounds_policy="pad", fill_values=0)
            if size != side:
                images = fn.resize(images, size=(size, size), antialias=True)
        mirror = fn.external_source(name="mirrors")
        return fn.crop_mirror_normalize(images, mirror=mirror, std=255.0, dtype=DALIDataType.FLOAT, output_layout="CHW")

    def _inputs(self, indices: np.ndarray, draws: np.ndarray) -> dict[str, Any]:
        """The pipeline's named inputs. Corners are (row, column)."""
        images, transform = self.images, self.transform
        if isinstance(images, FileImages):
            sources, sizes = zip(*(_encoded(images, index) for index in indices), strict=True)
        else:
            sources = tuple(np.ascontiguousarray(images.pixels(index, transform)) for index in indices)
        if images.side is None:
            boxes = [transform.box(w, h, int(draw)) for (w, h), draw in zip(sizes, draws, strict=True)]
            starts = np.array([(top, left) for left, top, _, _ in boxes], np.float32)
            ends = np.array([(bottom, right) for _, _, right, bottom in boxes], np.float32)
        else:
            starts = (transform.corners(draws, images.side) - transform.padding(images.side)).astype(np.int32)
            ends = starts + images.side
        mirrors = transform.mirrored(draws).astype(np.int32)
        return {"images": list(sources), "starts": starts, "ends": ends, "mirrors": mirrors}


def _encoded(images: FileImages, index: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Bytes that DALI decodes to the pixels of `images.image`, and their width and height.

    Whole, upright JPEG and PNG files in RGB or grey go as they are. DALI reads the rest differently or not at all
    (CMYK, transparency, 16 bits, GIF, a missing end), so Pillow decodes those and passes them on uncompressed.
    """
    path = images.path(index)
    with image_header(path) as header:
        content = path.read_bytes()
        ending = ENDINGS.get(header.format or "")
        # A PNG's eXIf chunk may follow its pixels, where the header does not show it.
        turned = upright_turn(header) is not None or b"eXIf" in content
        deep = header.format == "PNG" and content[PNG_DEPTH_BYTE] > 8
        plain = header.mode in ("RGB", "L") and not (turned or deep or header.has_transparency_data)
        if ending and content.endswith(ending) and plain:
            return np.frombuffer(content, np.uint8), header.size
    image, buffer = images.image(index), io.BytesIO()
    image.save(buffer, "BMP")
    return np.frombuffer(buffer.getvalue(), np.uint8), image.size
