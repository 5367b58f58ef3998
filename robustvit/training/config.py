"""Everything that `fit` needs, read from config files and flags."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustvit import strategies
from robustvit.config.settings import CLASS_KEY, Settings
from robustvit.config.user_code import require_users
from robustvit.models.build import ModelConfig
from robustvit.specs.data import DataSpec
from robustvit.specs.errors import InputError, require_format
from robustvit.specs.model import ReitSpec
from robustvit.strategies import Objective
from robustvit.strategies.ard_prm import ArdPrm
from robustvit.strategies.awp import Awp
from robustvit.strategies.clip import Clip
from robustvit.strategies.ema import Ema
from robustvit.strategies.eps_warmup import EpsWarmup
from robustvit.strategies.label_smoothing import LabelSmoothing
from robustvit.strategies.modifier import Modifier
from robustvit.strategies.reit import ReitRandomisation
from robustvit.strategies.schedule import Schedule
from robustvit.strategies.unfreeze import Unfreeze
from robustvit.training.options import OptimizerConfig, SpeedConfig, TrainerConfig, WandbConfig

FORMAT = 1
OBJECTIVES: dict[str, type[Objective]] = {
    "nat": strategies.NAT,
    "fgsm": strategies.FGSM,
    "pgd": strategies.PGD,
    "trades": strategies.TRADES,
    "smart_plus": strategies.SMARTPlus,
    "mart": strategies.MART,
    "apgd": strategies.APGD,
    "n_fgsm": strategies.NFGSM,
}
SECTIONS: dict[str, type] = {
    "model": ModelConfig,
    "data": DataSpec,
    "optimizer": OptimizerConfig,
    "schedule": Schedule,
    "trainer": TrainerConfig,
    "speed": SpeedConfig,
    "wandb": WandbConfig,
}
# Off unless a file or a flag mentions them.
SWITCHES: dict[str, type] = {
    "reit": ReitSpec,
    "clip": Clip,
    "unfreeze": Unfreeze,
    "ard_prm": ArdPrm,
    "ema": Ema,
    "awp": Awp,
    "eps_warmup": EpsWarmup,
    "label_smoothing": LabelSmoothing,
}


@dataclass(frozen=True)
class FitConfig:
    """One run's settings. Strategies hold state, so an instance serves one run. `resolved` is it all as plain data."""

    seed_everything: int
    model: ModelConfig
    data: DataSpec
    objective: Objective
    reit: ReitSpec | None
    modifiers: list[Modifier]
    optimizer: OptimizerConfig
    schedule: Schedule
    trainer: TrainerConfig
    speed: SpeedConfig
    wandb: WandbConfig
    resolved: dict[str, Any]


def read_config(settings: Settings) -> FitConfig:
    values = settings.values
    settings.require_known([*values, *settings.blank], ["format", "seed_everything", "objective", *SECTIONS, *SWITCHES])
    # A section whose keys are all commented out says nothing. An empty switch could mean on or off.
    if name := min(settings.blank - {"objective", *SECTIONS}, default=""):
        cure = "write true to switch it on, or false" if name in SWITCHES else "give it a value"
        raise InputError(f"{settings.origin(name)}: {name} is left empty: {cure}")
    if "format" in values:
        require_format(settings.origin("format"), values["format"], FORMAT)
    written = str(values.get("seed_everything", 0))
    if not written.isdecimal() or (seed := int(written)) >= 2**32:
        origin = settings.origin("seed_everything")
        raise InputError(f"{origin}: seed_everything must be a whole number from 0 to 2^32 - 1, not {written}")

    built: dict[str, Any] = {}
    resolved: dict[str, Any] = {"format": FORMAT, "seed_everything": seed}
    for name, kind in {"objective": Objective, **SECTIONS, **SWITCHES}.items():
        given = values.get(name)
        if not (isinstance(given, dict) or given is None or (given is False and name in SWITCHES)):
            example = next(iter(inspect.signature(kind).parameters))
            raise InputError(f"{settings.origin(name)}: {name} holds keys, such as {name}.{example}, not {given!r}")
        if name == "objective":
            built[name], resolved[name] = _read_objective(settings)
        elif name in SECTIONS or isinstance(given, dict):
            built[name], resolved[name] = settings.build(name, kind)
        else:
            built[name] = resolved[name] = None

    # Absolute, so that the checkpoint can be evaluated, and the run resumed, from any folder.
    paths = {key: resolved["data"][key] for key in ("root", "extra") if resolved["data"][key] is not None}
    resolved["data"] |= {key: os.path.abspath(Path(path).expanduser()) for key, path in paths.items()}  # noqa: PTH100
    built["data"] = DataSpec(**resolved["data"])
    modifiers = [built.pop(name) for name, kind in SWITCHES.items() if issubclass(kind, Modifier)]
    modifiers.append(built["reit"] and ReitRandomisation())
    return FitConfig(seed_everything=seed, modifiers=list(filter(None, modifiers)), resolved=resolved, **built)


def _read_objective(settings: Settings) -> tuple[Objective, dict[str, Any]]:
    path = str((settings.values.get("objective") or {}).get(CLASS_KEY, "pgd"))
    try:
        kind = objective_class(path)
    except InputError as error:
        raise InputError(f"{settings.origin(f'objective.{CLASS_KEY}')}: {error}") from error
    objective, arguments = settings.build("objective", kind)
    short_names = {known: name for name, known in OBJECTIVES.items()}
    if "eps" in arguments:
        arguments["eps"] = objective.threat.eps
    return objective, {CLASS_KEY: short_names.get(kind, path), **arguments}


def objective_class(path: str) -> type[Objective]:
    """A built-in objective by name, in any spelling, or a user's by `module.Class`."""
    for name, kind in OBJECTIVES.items():
        if path.lower().replace("+", "_plus").replace("-", "_") in (name, kind.__name__.lower()):
            return kind
    if "." not in path:
        raise InputError(f"unknown objective {path!r}: choose {', '.join(OBJECTIVES)}, or give your own module.Class")
    found = require_users("objective", path)
    if not (inspect.isclass(found) and issubclass(found, Objective)):
        raise InputError(f"{path} is not a subclass of robustvit.strategies.Objective")
    return found
