"""Projected gradient ascent, which every training attack is a case of."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.ball import project, steepest_ascent, uniform_start
from robustvit.specs.threat import Norm, ThreatModel

Model = Callable[[Tensor], Tensor]
# From logits and a target (labels, or the clean logits) to one loss for each image.
Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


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
    threat: ThreatModel,
    *,
    start: Tensor,
    steps: int,
    step_size: float,
    loss: Loss = cross_entropy,
    step_norm: Norm | None = None,
    draws: int = 1,
    before_step: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """Take `steps` projected steps up `loss` from `start`, and return the last point.

    Args:
        step_norm: The norm in which a step has length `step_size`. Default: the threat's.
        draws: Draws of a random model behind each gradient (EOT).
        before_step: Maps the current point and the clean images to the point that the step starts from.
    """
    current = start
    for _ in range(steps):
        if before_step is not None:
            current = before_step(current, images)
        gradient = input_gradient(model, current, target, loss, draws)
        step = step_size * steepest_ascent(gradient, step_norm or threat.norm)
        current = project(current + step, images, threat.norm, threat.eps)
    return current


def pgd(model: Model, images: Tensor, labels: Tensor, threat: ThreatModel, steps: int = 10, draws: int = 1) -> Tensor:
    """The field's usual PGD: cross-entropy, a uniform start and steps of eps / 4."""
    start = uniform_start(images, threat.norm, threat.eps)
    return ascend(model, images, labels, threat, start=start, steps=steps, step_size=threat.eps / 4, draws=draws)
