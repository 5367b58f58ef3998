"""What tells one job from another, so that a folder is resumed by its own request and no other."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustvit.evaluation.image_sets import NamedSet
from robustvit.evaluation.outputs import output_values, require_finite
from robustvit.evaluation.victim import Victim
from robustvit.models.outputs import as_logits
from robustvit.seeding import seeded

KEPT_OUTPUTS, DRAWS, PROBE_NOISE = 10, 8, 0.1
# As shares of a typical output: what rounding can change on the same kind of device, and on another.
SAME_DEVICE_SLACK, OTHER_DEVICE_SLACK = 1e-3, 0.1
# Where a model's draws cannot be repeated: standard errors of its mean outputs, and the ratio of its deviations.
MEAN_ERRORS, DEVIATION_RATIO = 5, 1.5


@dataclass(frozen=True)
class ImageHashes:
    """`sample` covers ids, labels, and each set's first and last image. `content` adds every image."""

    sample: str
    content: str
    count: int


def hash_images(sets: Iterable[NamedSet]) -> ImageHashes:
    sample, content, count = hashlib.sha256(), hashlib.sha256(), 0
    hashed = None
    for name, images, _ in sets:
        count += len(images)
        # Generated corruptions are of the very images that came before them.
        if images is hashed:
            continue
        hashed, listing = images, repr((name, list(images.ids), images.truth(slice(None)).tolist())).encode()
        ends = images.read([0, len(images) - 1], images.side or 32).mul(255).round().byte().cpu().numpy()
        sample.update(listing + ends.tobytes())
        content.update(listing + b"".join(images.checksums()))
    return ImageHashes(sample.hexdigest(), content.hexdigest(), count)


def weights_hash(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in (*model.parameters(), *model.buffers()):
        digest.update(_content(tensor))
    return digest.hexdigest()


def tensor_hashes(tensors: Iterable[Tensor]) -> set[bytes]:
    return {hashlib.sha256(_content(each)).digest() for each in tensors}


def _content(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()


def sample_outputs(victim: Victim, images: Tensor) -> dict[str, Any]:
    """What the weights do not show, such as a factory's code or the strength of a defence's noise.

    These are the mean outputs on the images and on noisy copies, and their deviations over seeded draws.
    """

    def outputs(model: nn.Module, batch: Tensor) -> Tensor:
        return require_finite(as_logits(output_values(model(batch), len(batch)).float()))[:, :KEPT_OUTPUTS]

    with seeded(0):
        noisy = (images + PROBE_NOISE * torch.randn(images.shape).to(images.device)).clamp(0, 1)
        # One image a call, so that the batch size does not change a random model's draws.
        batches = [images, noisy] if victim.batch_dependent else torch.cat([images, noisy]).split(1)
        draws = torch.stack(
            [
                torch.cat([victim.batched(outputs, batch.to(victim.device)) for batch in batches])
                for _ in range(DRAWS if victim.random else 1)
            ]
        ).double()
    deviations = draws.std(0, correction=0)
    return {
        "mean": draws.mean(0).flatten().tolist(),
        "deviation": deviations.square().mean().sqrt().item(),
        "largest_deviation": deviations.max().item(),
        "device": victim.model_device.type,
        "repeatable": victim.batched.repeatable,
    }


def are_alike(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Whether two `sample_outputs` can be of one model. Those of a request of format 1 stop after the clean images."""
    mean, other = np.array(ours["mean"][: len(theirs["mean"])]), np.array(theirs["mean"])
    if len(mean) != len(other):
        return False
    slack = SAME_DEVICE_SLACK if ours["device"] == theirs["device"] else OTHER_DEVICE_SLACK
    tolerance = slack * np.maximum(np.abs(mean), np.median(np.abs(mean)))
    if not (ours["repeatable"] and ours["device"] == theirs["device"]):
        tolerance += MEAN_ERRORS * ours["largest_deviation"] * sqrt(2 / DRAWS)
    low, high = sorted([ours["deviation"], theirs["deviation"]])
    return bool(high <= DEVIATION_RATIO * low and (np.abs(mean - other) <= tolerance).all())
