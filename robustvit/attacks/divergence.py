"""Distances between two outputs, for each image. Divergences work on log-probabilities, which cannot overflow."""

import torch
from torch import Tensor


def per_image(losses: Tensor) -> Tensor:
    """The mean over many labels, if there are many."""
    return losses if losses.ndim == 1 else losses.mean(1)


def _log_probabilities(logits: Tensor) -> Tensor:
    return logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))


def kl_from(logits: Tensor, reference_logits: Tensor) -> Tensor:
    """KL(p(reference) || p(logits)), with gradients through both."""
    reference = _log_probabilities(reference_logits)
    return per_image((reference.exp() * (reference - _log_probabilities(logits))).sum(1))


def symmetric_kl(logits: Tensor, other_logits: Tensor) -> Tensor:
    """KL(p || q) + KL(q || p)."""
    first, second = _log_probabilities(logits), _log_probabilities(other_logits)
    return per_image(((first.exp() - second.exp()) * (first - second)).sum(1))


def squared_distance(embeddings: Tensor, targets: Tensor) -> Tensor:
    return (embeddings.float() - targets).square().flatten(1).sum(1)
