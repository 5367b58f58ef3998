"""Examples that survive being saved with 8 bits."""

import math

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, margin
from robustvit.attacks.momentum_pgd import MOMENTUM
from robustvit.attacks.pgd import Model, input_gradient
from robustvit.threats import Threat
from robustvit.threats.l2 import unit_length

STEPS, BISECTIONS = 20, 20
# A change that is thinly spread rounds to nothing, and leaves budget to magnify it with.
WIDEST_SCALE = 4.0
# What float32 adds to a pixel, or as a share to a norm.
_SLACK = 1e-6


def rounded(images: Tensor) -> Tensor:
    return images.mul(255).round().clamp(0, 255) / 255


def is_within(threat: Threat, change: Tensor) -> Tensor:
    """Shaped (N, 1, 1, 1). A mask is not checked."""
    return threat.measure(change) <= threat.eps + _SLACK * (1 + threat.eps)


def centres(images: Tensor, threat: Threat) -> tuple[Tensor, Tensor]:
    """What 8-bit examples are measured from, and where that is not the image itself.

    Around an image that lies between the levels, as after resizing, a patch or a mask allows no 8-bit image at all.
    The rounded image then takes its place.
    """
    nearest = rounded(images)
    images = nearest.where((nearest - images).abs() < _SLACK, images)
    is_allowed = (threat.project(nearest, images) - nearest).abs().amax((1, 2, 3), keepdim=True) < _SLACK
    is_allowed &= is_within(threat, nearest - images)
    return images.where(is_allowed, nearest), ~is_allowed.flatten()


def rounded_within(threat: Threat, centre: Tensor, change: Tensor, scale: float) -> Tensor:
    """round(centre + s change) for the largest s up to `scale` that stays within the threat.

    Where `change` is a linear loss's optimum, that is the 8-bit optimum under L-inf, and under L2 for what it spends.
    """
    # Values of one size would all tip to the next level at once.
    change = change * torch.linspace(1, 0.999, change[0].numel(), device=change.device).view(change.shape[1:])
    low = torch.zeros_like(centre[:, :1, :1, :1])
    middle = high = low + scale
    for _ in range(BISECTIONS):
        fits = is_within(threat, rounded(centre + middle * change) - centre)
        low, high = middle.where(fits, low), high.where(fits, middle)
        middle = (low + high) / 2
    return rounded(centre + low * change)


def eight_bit_examples(
    model: Model, images: Tensor, labels: Tensor, examples: Tensor, threat: Threat, draws: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The 8-bit image of highest margin found for each example, its distance, and whether that is from a rounded image.

    Where rounding undoes an example, the attack goes on from it, with each gradient taken at the rounded point.
    """
    best, distances = rounded(images), images.new_zeros(len(images))
    margins, moved = torch.full_like(distances, -math.inf), torch.zeros_like(labels, dtype=torch.bool)
    is_open = torch.ones_like(moved)
    parts = threat.parts()
    starts = [part.project(examples, images) for part in parts]
    # Under a union, each example tries first the member that it lies in.
    order = torch.stack([(start - examples).abs().amax((1, 2, 3)) for start in starts]).argsort(0)
    for numbers in order:
        for number, (part, start) in enumerate(zip(parts, starts, strict=True)):
            index = (is_open & (numbers == number)).nonzero().squeeze(1)
            points, direction = start[index], torch.zeros_like(start[index])
            for step in range(STEPS + 1):
                if not len(index):
                    break
                own, clean = part.of(index), images[index]
                centre, is_moved = centres(clean, own)
                found = rounded_within(own, centre, points - clean, WIDEST_SCALE if step % 2 else 1)
                with torch.no_grad():
                    logits = torch.stack([model(found) for _ in range(draws)])
                reached = margin(logits, labels[index]).mean(0)
                wins = reached > margins[index]
                won = index[wins]
                best[won], margins[won], moved[won] = found[wins], reached[wins], is_moved[wins]
                distances[won] = own.measure(found - centre).flatten()[wins]
                is_open[index] = left = ~clearly_wrong(logits, labels[index]).all(0)

                index, points, direction = index[left], points[left], direction[left]
                if len(index) and step < STEPS:
                    gradient = input_gradient(model, found[left], labels[index], margin).nan_to_num(0, 0, 0)
                    direction, own = MOMENTUM * direction + unit_length(gradient), part.of(index)
                    size = part.eps * (1 + math.cos(math.pi * step / STEPS)) / 2
                    points = own.step(points, own.usable(direction, points), images[index], size)
    return best, distances, moved
