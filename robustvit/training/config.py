"""Everything that `fit` needs, read from config files and flags."""

import inspect
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lightning import Callback

from robustvit import strategies
from robustvit.config.settings import CLASS_KEY, THREAT_KEYS, Settings
from robustvit.config.user_code import require_users
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, require_format
from robustvit.models.build import ModelConfig
from robustvit.models.spec import ReitSpec
from robustvit.strategies import Modifier, Objective
from robustvit.strategies.schedule import Schedule
from robustvit.threats import Threat, named_threat
from robustvit.training.options import Budget, OptimizerConfig, SpeedConfig, ThreatConfig, TrainerConfig, WandbConfig

FORMAT = 1
# In the config.yaml of a run from `robustvit.fit`, this key lists what was handed over as objects.
FROM_PYTHON = "from_python"
OBJECTIVES: dict[str, type[Objective]] = {
    "nat": strategies.NAT,
    "fgsm": strategies.FGSM,
    "pgd": strategies.PGD,
    "trades": strategies.TRADES,
    "smart_plus": strategies.SMARTPlus,
    "mart": strategies.MART,
    "apgd": strategies.APGD,
    "n_fgsm": strategies.NFGSM,
    "n_fgsm_gce": strategies.NFGSMGCE,
    "gaussian": strategies.Gaussian,
}
SECTIONS: dict[str, type] = {
    "threat": ThreatConfig,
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
    "clip": strategies.Clip,
    "unfreeze": strategies.Unfreeze,
    "ard_prm": strategies.ArdPrm,
    # Before the average, which starts from the weights that it finds.
    "head_first": strategies.HeadFirst,
    "ema": strategies.Ema,
    "awp": strategies.Awp,
    "eps_warmup": strategies.EpsWarmup,
    "label_smoothing": strategies.LabelSmoothing,
    "batch_statistics": strategies.BatchStatistics,
    "recovery": strategies.Recovery,
    "budget": Budget,
}


@dataclass(frozen=True)
class FitConfig:
    """One run's settings. Strategies hold state, so an instance serves one run. `resolved` is it all as plain data."""

    seed_everything: int
    model: ModelConfig
    data: DataSpec
    threat: Threat
    objective: Objective
    reit: ReitSpec | None
    modifiers: list[Callback]
    optimizer: OptimizerConfig
    schedule: Schedule
    trainer: TrainerConfig
    speed: SpeedConfig
    wandb: WandbConfig
    budget: Budget | None
    resolved: dict[str, Any]

    @property
    def awaits_sizing(self) -> bool:
        """Whether its length is still for the budget to choose."""
        return "max_epochs" not in self.resolved["trainer"]

    @property
    def callbacks(self) -> list[Callback]:
        return [*(self.trainer.callbacks or ()), self.objective, *self.modifiers]


def read_config(settings: Settings, own_objective: Objective | None = None) -> FitConfig:
    """`own_objective` takes the place of the one that the settings name."""
    values = settings.values
    if FROM_PYTHON in values:
        raise InputError(
            f"{settings.origin(FROM_PYTHON)} is of a run that was given objects in Python: "
            "go on with it by the same call of robustvit.fit, with ckpt_path='last'"
        )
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
    for name, kind in {"threat": ThreatConfig, "objective": Objective, **SECTIONS, **SWITCHES}.items():
        given = values.get(name)
        if not (isinstance(given, dict) or given is None or (given is False and name in SWITCHES)):
            example = next(iter(inspect.signature(kind).parameters), None)
            wanted = f"holds keys, such as {name}.{example}" if example else "is true or false"
            raise InputError(f"{settings.origin(name)}: {name} {wanted}, not {given!r}")
        if name == "objective":
            asked = {key: value for key, value in resolved.pop("threat").items() if value is not None}
            built[name], built["threat"], resolved[name] = _read_objective(settings, asked, own_objective)
            resolved |= {"threat": details} if (details := built["threat"].details) else {}
        elif name in SECTIONS or isinstance(given, dict):
            built[name], resolved[name] = settings.build(name, kind)
        else:
            built[name] = resolved[name] = None

    # Absolute, so that the checkpoint can be evaluated, and the run resumed, from any folder.
    paths = {key: resolved["data"][key] for key in ("root", "extra") if resolved["data"][key] is not None}
    resolved["data"] |= {key: os.path.abspath(Path(path).expanduser()) for key, path in paths.items()}  # noqa: PTH100
    built["data"] = DataSpec(**resolved["data"])
    if built["budget"] and built["trainer"].max_steps == -1 and "max_epochs" not in (values.get("trainer") or {}):
        del resolved["trainer"]["max_epochs"]
    modifiers = [built.pop(name) for name, kind in SWITCHES.items() if issubclass(kind, Modifier)]
    return FitConfig(seed_everything=seed, modifiers=list(filter(None, modifiers)), resolved=resolved, **built)


def _read_objective(
    settings: Settings, asked: dict[str, Any], own: Objective | None
) -> tuple[Objective, Threat, dict[str, Any]]:
    """What is not `asked` of the threat is the objective's default. The plain data holds both."""
    if own is None:
        path = str((settings.values.get("objective") or {}).get(CLASS_KEY, "pgd"))
        try:
            kind = objective_class(path)
        except InputError as error:
            raise InputError(f"{settings.origin(f'objective.{CLASS_KEY}')}: {error}") from error
        # A threat with more to it than a norm and an eps reaches the objective when the run starts.
        is_simple = asked.keys() <= set(THREAT_KEYS)
        objective, arguments = settings.build("objective", kind, **(asked if is_simple else {}))
    else:
        objective, kind, arguments = own, type(own), plain_fields(own)
        path = f"{kind.__module__}.{kind.__qualname__}"
    usual = objective.threat
    threat = named_threat(**(usual.plain() if asked.get("norm", usual.norm) == usual.norm else {}) | asked)
    name = {known: name for name, known in OBJECTIVES.items()}.get(kind, path)
    return objective, threat, {CLASS_KEY: name, **arguments, "eps": threat.eps, "norm": threat.norm}


def plain_fields(strategy: Any) -> dict[str, Any]:
    """The arguments of a dataclass that a config can hold."""
    values = {field.name: getattr(strategy, field.name) for field in fields(strategy) if field.init}
    return {key: value for key, value in values.items() if value is None or type(value) in (bool, int, float, str)}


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
