"""What tells one evaluation from another, so that a folder is resumed by its own request and no other."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from robustvit.data.given_images import GivenImages
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.threads import scan
from robustvit.data.views import Views
from robustvit.errors import InputError
from robustvit.evaluation.image_sets import NamedSet
from robustvit.evaluation.victim import Victim
from robustvit.models.checkpoint import Checkpoint, read_checkpoint
from robustvit.results.run import BEST, CONFIG, LAST

# A request that robustvit 0.1.0 stored has none of these keys, and is recognised by the others.
LATER_KEYS = ("pixels", "crop", "outputs", "batch_size")
KEPT_CLASSES = 10
# Another device changes a model's outputs by less than this share of their typical size.
OUTPUT_SLACK = 0.1


@dataclass(frozen=True)
class ImageHashes:
    """`sample` covers ids, labels, and each set's first and last image. `content` adds every image."""

    sample: str
    content: str
    count: int


def hash_images(sets: Iterable[NamedSet]) -> ImageHashes:
    sample, content, count = hashlib.sha256(), hashlib.sha256(), 0
    for name, images, _ in sets:
        listing = repr((name, list(images.ids), images.labels.tolist())).encode()
        ends = images.read([0, len(images) - 1], images.side or 32).mul(255).round().byte().cpu().numpy()
        sample.update(listing + ends.tobytes())
        content.update(listing + b"".join(_digests(images)))
        count += len(images)
    return ImageHashes(sample.hexdigest(), content.hexdigest(), count)


def _digests(images: ImageSet) -> Iterable[bytes]:
    if isinstance(images, GivenImages):
        # On this thread alone, as their transforms share the global generators.
        rows = tqdm(range(len(images)), "Hashing", unit=" images", delay=2, leave=False)
        return (hashlib.sha256(_content(images.read([row]))).digest() for row in rows)
    return scan(partial(_digest, images), range(len(images)), "Hashing")


def _digest(images: ImageSet, index: int) -> bytes:
    """Of a file's bytes, as decoding it would take many times longer."""
    if isinstance(images, FileImages):
        return hashlib.sha256(images.path(index).read_bytes()).digest()
    return hashlib.sha256(images.pixels(index, Views(images.side or 32)).tobytes()).digest()


def weights_hash(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in (*model.parameters(), *model.buffers()):
        digest.update(_content(tensor))
    return digest.hexdigest()


def checkpoint_around(folder: Path, model: nn.Module) -> Checkpoint | None:
    """The checkpoint that has all the model's parameters, if `folder` lies in the run that wrote it."""
    files = (place / name for place in (folder, *folder.parents) for name in (BEST, LAST) if (place / CONFIG).exists())
    own = {hashlib.sha256(_content(each)).digest() for each in model.parameters()}
    for file in files:
        with suppress(InputError):
            stored = read_checkpoint(file)
            if own and own <= {hashlib.sha256(_content(each)).digest() for each in stored.weights.values()}:
                return stored
    return None


def _content(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()


def behaviour(victim: Victim) -> dict[str, Any]:
    """What the weights do not show: a few outputs, which change with a factory's code, and a batch size that counts."""
    return {
        "outputs": None if victim.random else victim.first_outputs[:, :KEPT_CLASSES].flatten().tolist(),
        "batch_size": victim.batch_size if victim.batch_dependent else None,
    }


def in_terms_of(earlier: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """`request`, fit to compare with an `earlier` one: less what that did not record, and less rounding."""
    if not earlier:
        return request
    request = {key: value for key, value in request.items() if key in earlier or key not in LATER_KEYS}
    ours, theirs = request.get("outputs") or [], earlier.get("outputs") or []
    comparable = ours and isinstance(theirs, list) and len(ours) == len(theirs)
    if comparable and np.allclose(ours, theirs, rtol=0.01, atol=OUTPUT_SLACK * np.median(np.abs(ours))):
        request["outputs"] = theirs
    return request
