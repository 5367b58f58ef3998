"""Points on a model's decision boundary. They need no gradient, and show what decides its answers."""

import torch
from torch import Tensor

from robustvit.attacks.pgd import Model

BISECTIONS = 10


def unusual_images(images: Tensor) -> Tensor:
    """A few that a model may answer differently, even if it gives one answer to all of `images`."""
    first, noise = images[:1], torch.rand_like(images[:1])
    return torch.cat(
        [1 - first, first.flip(2, 3), noise, noise.round(), torch.zeros_like(first), torch.ones_like(first)]
    )


@torch.no_grad()
def boundary_pairs(model: Model, images: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Two points that get different answers, a thousandth of the way apart from each image to one of the others.

    An image is left out if all of the others get its answer.
    """
    answers, other_logits = model(images).argmax(1), model(others)
    differs = (answers[:, None] != other_logits.argmax(1)) & other_logits.isfinite().all(1)
    partners = torch.rand(differs.shape, device=images.device).where(differs, -1).argmax(1)
    found = differs.any(1)
    near, far = images[found], others[partners[found]]
    if not found.any():
        return near, far
    # Again, as a random model's fixed noise goes with a place in the batch.
    answers = model(near).argmax(1)
    for _ in range(BISECTIONS):
        middle = (near + far) / 2
        stays = (model(middle).argmax(1) == answers).view(-1, 1, 1, 1)
        near, far = middle.where(stays, near), far.where(stays, middle)
    return near, far
