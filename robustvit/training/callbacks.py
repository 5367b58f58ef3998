"""A run's objective, threat and modifiers: the caller's own objects, or else those that the settings name.

Each comes with its settings as plain data, which is only ever recorded.
"""

import inspect
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lightning import Callback

from robustvit.config.arguments import arguments_of, suggestion
from robustvit.config.scalars import is_plain, plain
from robustvit.config.settings import CLASS_KEY, THREAT_KEYS, Settings, instance_of
from robustvit.config.user_code import require_users
from robustvit.config.values import validated
from robustvit.errors import InputError
from robustvit.strategies.objective import Objective, changed_threat
from robustvit.threats import Threat
from robustvit.training.catalogue import find_objective, modifiers, objectives
from robustvit.training.options import ThreatConfig

Keys = dict[str, Any]


def read_objective(
    settings: Settings, section: ThreatConfig, objective: Objective | None, threat: Threat | None
) -> tuple[Objective, Threat, Keys]:
    """With no `threat`, it is the objective's, as the section `threat` changes it."""
    if objective is not None:
        threat = threat or _threat(settings, section, objective.threat)
        threat.require_length("objective.step_size", getattr(objective, "step_size", None))
        return objective, threat, {CLASS_KEY: _name(type(objective)), **_keys_of(objective, "objective")}

    path = str(settings.section("objective").get(CLASS_KEY, "pgd"))
    try:
        kind = objective_class(path)
    except InputError as error:
        raise InputError(f"{settings.origin(f'objective.{CLASS_KEY}')}: {error}") from error
    # A user's class may have defaults of its own for these.
    defaults = {key: each.default for key, each in arguments_of(kind).items() if key in THREAT_KEYS}
    defaults = {key: default for key, default in defaults.items() if is_plain(default)}
    threat = threat or _threat(settings, section, changed_threat(kind.default_threat, **defaults))
    objective, keys = settings.build("objective", kind, threat=threat, norm=threat.norm, eps=threat.eps)
    return objective, threat, {CLASS_KEY: _name(kind) if is_built_in(kind) else path, **keys}


def objective_class(path: str) -> type[Objective]:
    """A built-in objective by name, or a user's by `module.Class`."""
    if built_in := find_objective(path):
        return built_in.load()
    if "." not in path:
        raise InputError(f"unknown objective {path!r}: choose {', '.join(objectives())}, or give your own module.Class")
    return _users_class("objective", path, Objective)


def read_modifiers(
    settings: Settings, named: Sequence[Keys | str], given: Sequence[Callback]
) -> tuple[list[Callback], list[Callback], dict[str, Keys]]:
    """Returns the modifiers, which end with the caller's own callbacks, then the `named` callbacks, and the keys."""
    by_class = {type(each): each for each in given}
    chosen, keys = [], {}
    for name, strategy in modifiers().items():
        if (kind := strategy.load()) in by_class:
            modifier, keys[name] = by_class[kind], _keys_of(by_class[kind], name)
        elif isinstance(settings.values.get(name), dict):
            modifier, keys[name] = settings.build(name, kind)
        else:
            continue
        chosen.append(modifier)
    try:
        built = [_named_callback(each) for each in named]
    except InputError as error:
        raise InputError(f"{settings.origin('trainer.callbacks')}: {error}") from error
    return chosen + [each for each in given if not is_built_in(type(each))], built, keys


def is_built_in(kind: type) -> bool:
    return any(kind is each.load() for each in (objectives() | modifiers()).values())


def _threat(settings: Settings, section: ThreatConfig, usual: Threat) -> Threat:
    try:
        return changed_threat(usual, **asdict(section))
    except InputError as error:
        raise InputError(f"{settings.origin(*(f'threat.{key}' for key in asdict(section)))}: {error}") from error


def _name(kind: type) -> str:
    return kind.__module__.rpartition(".")[2] if is_built_in(kind) else f"{kind.__module__}.{kind.__qualname__}"


def _keys_of(strategy: Callback, section: str) -> Keys:
    """Of an object's arguments, those that are plain data. A built-in one is held to its types, as in a config."""
    keys = {}
    for key, argument in arguments_of(type(strategy)).items():
        if key in ("threat", *THREAT_KEYS) or not hasattr(strategy, key):
            continue
        value = getattr(strategy, key)
        if getattr(value, "ndim", 0) or not is_plain(value):
            continue
        if is_built_in(type(strategy)):
            setattr(strategy, key, value := validated(f"{section}.{key}", value, argument.hint))
        keys[key] = plain(value)
    return keys


def _named_callback(entry: Keys | str) -> Callback:
    """From `module.Class`, or from `class_path` and `init_args`. Lightning's own need no module."""
    entry = {CLASS_KEY: entry} if isinstance(entry, str) else entry
    arguments = entry.get("init_args") or {}
    if CLASS_KEY not in entry or entry.keys() - {CLASS_KEY, "init_args"} or not isinstance(arguments, dict):
        raise InputError(
            f"each of trainer.callbacks has a {CLASS_KEY}, and its arguments under init_args, unlike {entry}"
        )
    path = str(entry[CLASS_KEY])
    kind = _users_class("callback", path if "." in path else f"lightning.pytorch.callbacks.{path}", Callback)
    if unknown := arguments.keys() - (known := arguments_of(kind)).keys():
        raise InputError(f"{path} takes no {min(unknown)}: {suggestion(min(unknown), known)}")
    return instance_of(kind, arguments, path)[0]


def _users_class(role: str, path: str, base: type) -> Any:
    found = require_users(role, path)
    if not (inspect.isclass(found) and issubclass(found, base)):
        raise InputError(f"{path} is not a subclass of {base.__name__}")
    return found
