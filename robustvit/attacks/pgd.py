"""Projected gradient ascent, which every training attack is a case of."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.divergence import per_image
from robustvit.threats import Threat, named_threat

Model = Callable[[Tensor], Tensor]
# From logits and a target (labels, or the clean logits) to one loss for each image.
Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For each image. With logits (N, 2, labels), it is the mean over the labels."""
    return per_image(F.cross_entropy(logits, labels, reduction="none"))


def input_gradient(model: Model, images: Tensor, target: Tensor, loss: Loss, draws: int = 1) -> Tensor:
    """The loss's gradient at `images`, summed over `draws` of a random model. No parameter's `.grad` is touched."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        first, *others = (torch.autograd.grad(loss(model(images), target).sum(), images)[0] for _ in range(draws))
    return sum(others, first)


def ascend(
    model: Model,
    images: Tensor,
    target: Tensor,
    threat: Threat,
    *,
    start: Tensor,
    steps: int,
    step_size: float,
    loss: Loss = cross_entropy,
    step_norm: str | None = None,
    draws: int = 1,
    before_step: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """Take `steps` projected steps up `loss` from `start`, and return the last point.

    Args:
        step_norm: The norm in which a step has length `step_size`. Default: the threat's.
        draws: Draws of a random model behind each gradient (EOT).
        before_step: Maps the current point and the clean images to the point that the step starts from.
    """
    current, stepping = start, named_threat(step_norm, step_size) if step_norm else threat
    for _ in range(steps):
        if before_step is not None:
            current = before_step(current, images)
        gradient = input_gradient(model, current, target, loss, draws)
        current = threat.project(stepping.move(current, gradient, images, step_size), images)
    return current


def pgd(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    steps: int = 10,
    draws: int = 1,
    loss: Loss = cross_entropy,
) -> Tensor:
    """The field's usual PGD: cross-entropy, a uniform start and steps of eps / 4."""
    start, step_size = threat.random_start(images), threat.eps / 4
    return ascend(model, images, labels, threat, start=start, steps=steps, step_size=step_size, loss=loss, draws=draws)
