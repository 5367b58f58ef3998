"""Other people's files of weights, in the wrappings that training scripts give them. Loading runs no code."""

import argparse
import logging
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from robustvit.errors import InputError

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]

# Where a file holds several sets of weights, the first of these is taken. As in timm, an average comes first.
_USUAL_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")


def read_weights(path: Path, wanted: Collection[str]) -> Weights:
    """The weights in `path`, less any prefix that stands before the `wanted` keys."""
    try:
        # timm's training script stores its arguments beside the weights.
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals([argparse.Namespace]):
            if path.suffix == ".safetensors":
                stored = timm.models.load_state_dict(str(path))
            else:
                stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail anywhere in pickle, zip or safetensors.
        raise InputError(f"{path} is damaged, or holds more than weights (.safetensors, .pth or .bin)") from error
    return _without_prefix(timm.models.clean_state_dict(_unwrapped(stored, path)), wanted, path)


def load_exactly(network: nn.Module, weights: Weights, refusal: str) -> None:
    """Load all or nothing. torch would fill in what fits before it refused the rest."""
    own = network.state_dict()
    shared = (key for key, value in own.items() if isinstance(value, Tensor) and not nn.parameter.is_lazy(value))
    faults = {
        "missing": [key for key in own if key not in weights],
        "left over": [key for key in weights if key not in own],
        "of another shape": [key for key in shared if getattr(weights.get(key), "shape", None) != own[key].shape],
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(f"{refusal} ({fault}: {some_keys(keys)})")
    network.load_state_dict(weights)


def some_keys(keys: Iterable[Any]) -> str:
    """
    >>> some_keys("ab"), some_keys("abcde")
    ('a, b', 'a, b, c, d, ...')
    """
    names = [str(key) for key in keys]
    return ", ".join(names[:4] + ["..."] * (len(names) > 4)) or "none"


def _tensors(stored: Any) -> Weights:
    entries = stored.items() if isinstance(stored, dict) else ()
    return {key: value for key, value in entries if isinstance(key, str) and isinstance(value, Tensor)}


def _holds_weights(stored: Any) -> bool:
    """A tensor or two, such as a loss, may also lie beside the weights."""
    return isinstance(stored, dict) and (
        any("." in key for key in _tensors(stored))
        or any(_holds_weights(value) for key, value in stored.items() if isinstance(key, str))
    )


def _unwrapped(stored: Any, path: Path) -> Weights:
    if not _holds_weights(stored):
        raise InputError(f"{path} holds no weights. Its keys: {some_keys(stored if isinstance(stored, dict) else ())}")
    holders = [key for key, value in stored.items() if _holds_weights(value)]
    if not holders:
        return _tensors(stored)
    usual = [key for key in _USUAL_KEYS if key in holders]
    if len(holders) > 1 and not usual:
        raise InputError(f"{path} holds weights under each of {some_keys(holders)}: save those that you mean alone")
    return _unwrapped(stored[(usual or holders)[0]], path)


def _without_prefix(weights: Weights, wanted: Collection[str], path: Path) -> Weights:
    """A wrapper's prefix stands before most of the model's top-level parts, which an inner layer's does not."""
    part_of = {key: key.partition(".")[0] for key in wanted}
    behind = defaultdict[str, set[str]](set)
    for key in weights:
        for at in range(len(key)):
            if (at == 0 or key[at - 1] == ".") and key[at:] in part_of:
                behind[key[:at]].add(part_of[key[at:]])
    half = len(set(part_of.values())) / 2
    prefixes = sorted((prefix for prefix, parts in behind.items() if len(parts) > half), key=len)
    if not prefixes or not prefixes[0]:
        return weights

    first, *others = (
        {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
        for prefix in prefixes
    )
    if not all(torch.equal(first[key], other[key]) for other in others for key in first.keys() & other.keys()):
        raise InputError(f"{path} holds weights under each of {some_keys(prefixes)}: save those that you mean alone")
    if strays := [key for key in weights if not key.startswith(tuple(prefixes))]:
        log.warning("Only the weights under %s in %s are used, and not %s", prefixes[0], path, some_keys(strays))
    return first
