"""Everything that `fit` needs, as objects. Those that the caller does not hand over are built from the settings."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lightning import Callback

from robustvit.config.arguments import arguments_of
from robustvit.config.settings import Settings
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, require_format
from robustvit.models.build import check_model
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ReitSpec
from robustvit.strategies import Objective
from robustvit.threats import Threat
from robustvit.training.callbacks import read_modifiers, read_objective
from robustvit.training.catalogue import MODIFIERS, modifiers
from robustvit.training.options import (
    OPTIONAL_SECTIONS,
    SECTIONS,
    Budget,
    OptimizerConfig,
    SpeedConfig,
    TrainerConfig,
    WandbConfig,
)
from robustvit.training.schedule import Schedule

FORMAT = 1
# In the config.yaml of a run from `robustvit.fit`, this key lists the objects that no config can name.
FROM_PYTHON = "from_python"
SWITCHES = (*OPTIONAL_SECTIONS, *MODIFIERS)


@dataclass(frozen=True)
class FitConfig:
    """One run's settings. Strategies hold state, so an instance serves one run at a time.

    Attributes:
        named_callbacks: Built from `trainer.callbacks`.
        strategy_keys: The objective's and the built-in modifiers' settings, as plain data by section.
        awaits_sizing: Whether the run's length is still for the budget to choose.
        may_validate_less: Whether nothing says how often to validate.
    """

    seed_everything: int
    model: ModelConfig
    data: DataSpec
    threat: Threat
    objective: Objective
    reit: ReitSpec | None
    modifiers: list[Callback]
    named_callbacks: list[Callback]
    optimizer: OptimizerConfig
    schedule: Schedule
    trainer: TrainerConfig
    speed: SpeedConfig
    wandb: WandbConfig
    budget: Budget | None
    strategy_keys: dict[str, Any]
    awaits_sizing: bool
    may_validate_less: bool = False
    from_python: tuple[str, ...] = ()

    @property
    def callbacks(self) -> list[Callback]:
        return [*self.named_callbacks, self.objective, *self.modifiers]

    @property
    def resolved(self) -> dict[str, Any]:
        """The record of it all, for config.yaml, the checkpoints and W&B."""
        record: dict[str, Any] = {"format": FORMAT, "seed_everything": self.seed_everything}
        record["objective"] = self.strategy_keys["objective"] | {"eps": self.threat.eps, "norm": self.threat.norm}
        if self.threat.details:
            record["threat"] = self.threat.details
        for name in (*SECTIONS, *OPTIONAL_SECTIONS):
            if name != "threat":
                record[name] = None if (section := getattr(self, name)) is None else asdict(section)
        record |= {name: self.strategy_keys.get(name) for name in MODIFIERS}
        if self.awaits_sizing:
            del record["trainer"]["max_epochs"]
        if self.from_python:
            record[FROM_PYTHON] = list(self.from_python)
        return record


def read_config(
    settings: Settings,
    *,
    objective: Objective | None = None,
    threat: Threat | None = None,
    callbacks: Sequence[Callback] = (),
) -> FitConfig:
    """An `objective`, a `threat` or a built-in modifier among `callbacks` takes the place of its section."""
    _require_sections(settings)
    sections: dict[str, Any] = {
        name: settings.build(name, kind)[0] if name in SECTIONS or isinstance(settings.values.get(name), dict) else None
        for name, kind in (SECTIONS | OPTIONAL_SECTIONS).items()
    }
    with settings.blaming("model"):
        check_model(sections["model"])
    objective, threat, objective_keys = read_objective(settings, sections.pop("threat"), objective, threat)
    chosen, named, modifier_keys = read_modifiers(settings, sections["trainer"].callbacks or [], callbacks)
    if "lr" not in settings.section("optimizer"):
        sections["optimizer"] = replace(sections["optimizer"], lr=objective.default_lr)
    if objective.trains_head and (sections["model"].classes or sections["model"].prompts):
        raise InputError(f"{settings.origin('model')}: model.classes and model.prompts are for fare and tecoa")

    # Absolute, so that the checkpoint can be evaluated, and the run resumed, from any folder.
    data = sections.pop("data")
    data = replace(data, root=_absolute(data.root), extra=_absolute(data.extra))
    has_length = sections["trainer"].max_steps != -1 or "max_epochs" in settings.section("trainer")
    return FitConfig(
        seed_everything=_seed(settings),
        data=data,
        threat=threat,
        objective=objective,
        modifiers=chosen,
        named_callbacks=named,
        strategy_keys={"objective": objective_keys, **modifier_keys},
        awaits_sizing=sections["budget"] is not None and not has_length,
        may_validate_less="check_val_every_n_epoch" not in settings.section("trainer"),
        **sections,
    )


def _require_sections(settings: Settings) -> None:
    values, always_on = settings.values, ("objective", *SECTIONS)
    if FROM_PYTHON in values:
        raise InputError(
            f"{settings.origin(FROM_PYTHON)} is of a run that was given objects in Python: "
            "go on with it by the same call of robustvit.fit, with ckpt_path='last'"
        )
    settings.require_known([*values, *settings.blank], ["format", "seed_everything", *always_on, *SWITCHES])
    # A section whose keys are all commented out says nothing. An empty switch could mean on or off.
    if name := min(settings.blank - set(always_on), default=""):
        cure = "write true to switch it on, or false" if name in SWITCHES else "give it a value"
        raise InputError(f"{settings.origin(name)}: {name} is left empty: {cure}")
    if "format" in values:
        require_format(settings.origin("format"), values["format"], FORMAT)
    for name in (*always_on, *SWITCHES):
        given = values.get(name)
        if not (isinstance(given, dict) or given is None or (given is False and name in SWITCHES)):
            raise InputError(f"{settings.origin(name)}: {name} {_what_it_takes(name)}, not {given!r}")


def _what_it_takes(name: str) -> str:
    if name == "objective":
        return "is a name, or holds keys such as objective.class_path"
    keys = arguments_of((SECTIONS | OPTIONAL_SECTIONS).get(name) or modifiers()[name].load())
    return f"holds keys, such as {name}.{next(iter(keys))}" if keys else "is true or false"


def _seed(settings: Settings) -> int:
    written = str(settings.values.get("seed_everything", 0))
    if not written.isdecimal() or int(written) >= 2**32:
        origin = settings.origin("seed_everything")
        raise InputError(f"{origin}: seed_everything must be a whole number from 0 to 2^32 - 1, not {written}")
    return int(written)


def _absolute(path: str | None) -> str | None:
    return None if path is None else os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links stay as they are)
