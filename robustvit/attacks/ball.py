"""Geometry of the threat model's ball. Tensors are (N, C, H, W), and norms are per image."""

import torch
from torch import Tensor

from robustvit.specs.threat import Norm


def magnitude(delta: Tensor, norm: Norm) -> Tensor:
    """The norm of each image, shaped (N, 1, 1, 1) to broadcast."""
    order = float("inf") if norm == "linf" else 2
    return torch.linalg.vector_norm(delta, order, dim=tuple(range(1, delta.ndim)), keepdim=True)


def steepest_ascent(gradient: Tensor, norm: Norm) -> Tensor:
    """The step of unit norm that raises a linear loss most. A zero gradient gives no step."""
    if norm == "linf":
        return gradient.sign()
    # Scaling by the largest element first keeps the squares of a tiny gradient from underflowing.
    tiny = torch.finfo(gradient.dtype).tiny
    gradient = gradient / magnitude(gradient, "linf").clamp_min(tiny)
    return gradient / magnitude(gradient, "l2").clamp_min(tiny)


def project(candidates: Tensor, images: Tensor, norm: Norm, eps: float) -> Tensor:
    """Move candidates into the ball around their images, then into [0, 1]."""
    delta = candidates - images
    if norm == "linf":
        delta = delta.clamp(-eps, eps)
    else:
        delta = delta * (eps / magnitude(delta, "l2").clamp_min(1e-12)).clamp_max(1)
    return (images + delta).clamp(0, 1)


def uniform_start(images: Tensor, norm: Norm, eps: float) -> Tensor:
    """A random point of the ball: uniform for L-inf, and of uniform direction and radius for L2."""
    if norm == "linf":
        delta = torch.empty_like(images).uniform_(-eps, eps)
    else:
        direction = steepest_ascent(torch.randn_like(images), "l2")
        delta = direction * eps * torch.rand_like(magnitude(images, "l2"))
    return (images + delta).clamp(0, 1)
