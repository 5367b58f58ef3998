"""Other people's files of weights: finding a network's among all that a training script saved."""

import logging
import re
import shlex
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from robustvit.data.directories import listed
from robustvit.errors import InputError, decoding
from robustvit.models.class_names import in_output_order
from robustvit.models.exported import spec_in
from robustvit.models.normalisation import Normalisation, checked_normalisation
from robustvit.models.safe_load import safe_load
from robustvit.models.spec import ModelSpec

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]
Rename = Callable[[str], str | None]

# Training starts from the first of these that a file holds. As in timm, an average comes first.
_USUAL_SETS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
# Where scripts keep their settings, and what they call the classes and the input's mean and std there.
_SETTINGS = ("hyper_parameters", "config", "cfg", "meta", "args")
_CLASS_LISTS = ("class_to_idx", "idx_to_class", "id2label", "label2id", "class_names", "classes")
_LISTED_STATISTIC = re.compile(r"((image|img|pixel|data|norm)_)?(mean|std)")
# What a layer that normalises the input calls its two buffers.
_MEAN = re.compile(r"(^|[._])(?<!running_)(means?|mu)$", re.IGNORECASE)
_STD = re.compile(r"(^|[._])(stds?|stde?v|sigma)$", re.IGNORECASE)
# What a training script keeps beside a network, and its answers do not depend on.
_BOOKKEEPING = re.compile(r"loss|criterion|metric|acc(uracy)?\b|n_averaged|\b(step|epoch|initted)\b", re.IGNORECASE)


@dataclass(frozen=True)
class WeightSet:
    """One network's weights from a file, and what the file says of them.

    Attributes:
        name: The keys and the prefix that they lie under, such as state_dict.net.
        normalisation: The mean and std of a layer that stood before the network, or that the file lists.
        unused: The other tensors that stood with it.
        classes: Their names, if the file lists them.
        script_arguments: Those of the training script, if it stored them.
        exported: The model's spec, if robustvit wrote the file.
        file_name, stored_keys: The file's name, and all of its keys before they were renamed.
    """

    name: str
    weights: Weights
    normalisation: Normalisation | None = None
    unused: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    script_arguments: dict[str, Any] = field(default_factory=dict)
    exported: ModelSpec | None = None
    file_name: str = ""
    stored_keys: tuple[str, ...] = ()


def read_weights(
    path: Path, wanted: Collection[str], key: str | None = None, *, to_score: bool = False, rename: Rename = str
) -> WeightSet:
    """The set of weights in `path` that has the `wanted` keys.

    Args:
        key: The name of the set, or a part of it, where there are several.
        to_score: Refuse to guess, as a figure would then be another model's. A start for training may be guessed.
        rename: From each of the file's keys to the network's, or to None for one that is of no use.
    """
    stored = safe_load(path)
    holders = state_dicts_in(stored, path)
    renamed = {
        holder: {own: each for name, each in weights.items() if (own := rename(name))}
        for holder, weights in holders.items()
    }
    chosen = _choose_set(_sets_in(renamed, wanted), path, key, to_score)
    sections = [*(stored.get(name) for name in _SETTINGS), stored]
    settings = {name.lower(): value for section in sections for name, value in _entries(section).items()}
    with decoding(f"the mean or the std in {path}"):
        statistics = {name: value for name, value in settings.items() if _LISTED_STATISTIC.fullmatch(name)}
        normalisation = _normalisation({name: value for name, value in statistics.items() if _is_per_channel(value)})
    lists = [each for each in map(settings.get, _CLASS_LISTS) if isinstance(each, dict | list | tuple | np.ndarray)]
    return replace(
        chosen,
        normalisation=chosen.normalisation or normalisation,
        classes=in_output_order(lists[0] if lists else ()),
        script_arguments=_entries(stored.get("args")),
        exported=spec_in(stored, path),
        file_name=path.name,
        stored_keys=tuple(name for weights in holders.values() for name in weights),
    )


def _choose_set(sets: list[WeightSet], path: Path, key: str | None, to_score: bool) -> WeightSet:
    named = [each for each in sets if key is None or each.name == key]
    named = named or [each for each in sets if f".{key}." in f".{each.name}."]
    if not named:
        raise InputError(f"{path} has no weights under {key!r}. It has: {some_keys(each.name for each in sets)}")
    chosen = named[0]
    if not all(_are_equal(chosen.weights, each.weights) for each in named[1:]):
        usual = [each for name in _USUAL_SETS for each in named if each.name == name]
        if to_score or not usual:
            names = ", ".join(each.name for each in named)
            raise InputError(f"{path} holds different weights under each of {names}: {_how_to_choose(named[0].name)}")
        chosen = usual[0]
    if chosen.unused and to_score and key is None:
        raise InputError(
            f"{path} also holds {some_keys(chosen.unused)}, which this model has no place for: give the whole model "
            f"as --model.factory. To score the network alone, {_how_to_choose(chosen.name)}"
        )
    if len(sets) > 1 or chosen.unused:
        others = [*(each.name for each in sets if each is not chosen), *chosen.unused]
        log.info("The weights under %s in %s are used, and not %s", chosen.name, path, some_keys(others))
    return chosen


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


def some_keys(keys: Iterable[str]) -> str:
    return listed(list(keys), 4) or "none"


def _how_to_choose(name: str) -> str:
    return f"choose with --model.weights_key={shlex.quote(name)}, or weights_key= in Python"


def _are_equal(one: Weights, other: Weights) -> bool:
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def state_dicts_in(stored: Any, path: Path) -> dict[str, Weights]:
    """By the keys that lead to each."""
    if isinstance(stored, Namespace):
        raise InputError(f"{path} holds a whole pickled model, which needs its own code: save its state_dict()")
    if not (holders := dict(_state_dicts(stored, ""))):
        raise InputError(f"{path} holds no weights. Its keys: {some_keys(_entries(stored))}")
    return holders


def _sets_in(holders: dict[str, Weights], wanted: Collection[str]) -> list[WeightSet]:
    """Those that have the wanted keys. If none has, all: the library may know them by older names."""
    sets = [each for holder, weights in holders.items() for each in _sets_among(weights, holder, wanted)]
    return sets or [WeightSet(holder.removesuffix("."), weights) for holder, weights in holders.items()]


def _entries(stored: Any) -> dict[str, Any]:
    entries = vars(stored) if isinstance(stored, Namespace) else stored
    return {key: value for key, value in entries.items() if isinstance(key, str)} if isinstance(entries, dict) else {}


def _sets_among(weights: Weights, holder: str, wanted: Collection[str]) -> Iterator[WeightSet]:
    prefixes = _prefixes(weights, wanted)
    # These can stand outside the network's prefix, or among its own keys.
    others = {key: each for key, each in weights.items() if not any(key.removeprefix(at) in wanted for at in prefixes)}
    statistics = {key: each.flatten() for key, each in others.items() if _MEAN.search(key) or _STD.search(key)}
    statistics = {key: each for key, each in statistics.items() if _is_per_channel(each)}
    normalisation = _normalisation(statistics)
    dropped = {key for key in others if _BOOKKEEPING.search(key) or (normalisation and key in statistics)}
    kept = {key: each for key, each in weights.items() if key not in dropped}
    unused = tuple(key for key in kept if not key.startswith(prefixes))
    for prefix in prefixes:
        own = {key.removeprefix(prefix): each for key, each in kept.items() if key.startswith(prefix)}
        yield WeightSet((holder + prefix).removesuffix("."), own, normalisation, unused)


def _state_dicts(stored: Any, name: str) -> Iterator[tuple[str, Weights]]:
    """Each with the keys that lead to it. A tensor or two, such as a loss, may also lie beside them."""
    entries = _entries(stored) if isinstance(stored, dict) else {}
    inner = [found for key, value in entries.items() for found in _state_dicts(value, f"{name}{key}.")]
    tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
    yield from inner
    if not inner and any("." in key for key in tensors):
        yield name, timm.models.clean_state_dict(tensors)


def _prefixes(weights: Weights, wanted: Collection[str]) -> tuple[str, ...]:
    """A wrapper's prefix stands before most of the model's top-level parts, which an inner layer's does not."""
    part_of = {key: key.partition(".")[0] for key in wanted}
    behind = defaultdict[str, set[str]](set)
    for key in weights:
        for at in range(len(key)):
            if (at == 0 or key[at - 1] == ".") and key[at:] in part_of:
                behind[key[:at]].add(part_of[key[at:]])
    half = len(set(part_of.values())) / 2
    prefixes = sorted((prefix for prefix, parts in behind.items() if len(parts) > half), key=len)
    return ("",) if "" in prefixes else tuple(prefixes)


def _is_per_channel(value: Any) -> bool:
    """A bare number does not count, as it may well be the std of a noise."""
    return np.ndim(value) > 0 and np.prod(np.shape(value)) in (1, 3)


def _normalisation(statistics: dict[str, Any]) -> Normalisation | None:
    """None unless they hold one mean and one std, however many copies of each."""
    means, stds = ({_rounded(each) for key, each in statistics.items() if kind.search(key)} for kind in (_MEAN, _STD))
    if len(means) != 1 or len(stds) != 1:
        return None
    mean, std = means.pop(), stds.pop()
    scale = 255 if max(*mean, *std) > 1 else 1
    return checked_normalisation([each / scale for each in mean], [each / scale for each in std])


def _rounded(values: Any) -> tuple[float, ...]:
    """To the digits that float32 holds, so that 0.485 is shown as that."""
    return tuple(float(f"{each:.7g}") for each in torch.as_tensor(values, dtype=torch.float64).flatten())
