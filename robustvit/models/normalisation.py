"""A mean and a standard deviation, as a user gives them or a file holds them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robustvit.errors import InputError
from robustvit.models.card import ModelCard

PerChannel = float | Sequence[float] | Tensor
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]


def checked_normalisation(mean: PerChannel, std: PerChannel) -> Normalisation:
    """Both with the same number of values, on the scale of [0, 1] pixels.

    >>> checked_normalisation([0.25, 0.5, 0.75], 0.5)
    ((0.25, 0.5, 0.75), (0.5, 0.5, 0.5))
    """
    means, stds = _numbers("mean", mean), _numbers("std", std)
    if len(means) != len(stds) and min(len(means), len(stds)) > 1:
        raise InputError(f"mean is for {len(means)} channels, and std for {len(stds)}")
    if stds.min() <= 0:
        raise InputError(f"std must be above 0, not {stds.min():g}")
    if means.abs().max() > 1 or stds.max() > 1:
        raise InputError("mean and std are on the scale of [0, 1] pixels: divide them by 255")
    means, stds = torch.broadcast_tensors(means, stds)
    return tuple(means.tolist()), tuple(stds.tolist())


def with_users_normalisation(card: ModelCard, mean: PerChannel | None, std: PerChannel | None) -> ModelCard:
    """The card as it is, if neither is given."""
    if mean is None and std is None:
        return card
    if mean is None or std is None:
        raise InputError("give mean and std together: a mean of 0 and a std of 1 leave the pixels as they are")
    return card.with_normalisation(*checked_normalisation(mean, std), card.preprocess.channel_order, "user")


def _numbers(name: str, given: PerChannel) -> Tensor:
    try:
        numbers = torch.as_tensor(given, dtype=torch.float64, device="cpu").flatten()
    except (TypeError, ValueError, RuntimeError):
        numbers = torch.empty(0)
    if not len(numbers) or not numbers.isfinite().all():
        raise InputError(f"{name} must be a number, or one for each channel, not {given!r}")
    return numbers
