"""Training from Python."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from lightning import Callback
from torch import nn

from robustvit.config.settings import Settings
from robustvit.data.known import name_and_root
from robustvit.data.python_data import loader_batch_size
from robustvit.data.spec import FROM_PYTHON
from robustvit.errors import InputError
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.strategies import Objective
from robustvit.threats import Threat
from robustvit.training.callbacks import is_built_in
from robustvit.training.config import SWITCHES, FitConfig, read_config
from robustvit.training.process import restored_process
from robustvit.training.resume import resume_point
from robustvit.training.run import train
from robustvit.training.setup import set_up


@dataclass(frozen=True)
class Run:
    """A finished training: the model in eval mode with its best weights, and the folder of its checkpoints."""

    model: nn.Module
    folder: Path


def fit(
    model: Any = None,
    data: Any = None,
    /,
    *,
    validation: Any = None,
    threat: Threat | dict[str, Any] | None = None,
    objective: Objective | str | dict[str, Any] | None = None,
    modifiers: Iterable[Callback] = (),
    batch_size: int | None = None,
    seed: int | None = None,
    config: str | Path | Iterable[str | Path] = (),
    out: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    **sections: Any,
) -> Run:
    """Train `model` in place, as `robustvit fit` would. The caller's process is left as it was.

    Args:
        model: Any module from images in [0, 1] to logits, or a name such as `--model.name` takes.
        data: A Dataset or DataLoader of (image, label), a pair of tensors, a path, or the name of a known set.
            For FARE, the images may come without labels.
        validation: The images that choose the best weights, in any of those forms. Default: some held out of `data`.
        threat: Default: the objective's, which is `Linf(8 / 255)` for most.
        objective: Default: PGD with 10 steps.
        modifiers: Strategies such as `Ema()`, and any other Lightning callbacks.
        batch_size: In total over all devices. Default: a DataLoader's own, else 128.
        config: YAML files, over which all other arguments win.
        out: The run's folder. Default: a fresh one under runs/.
        ckpt_path: "last" goes on with the run in `out`, if the call is otherwise the same.
        sections: Any section of a config, such as `trainer={"max_epochs": 10}` or `data={"size": 64}`.
    """
    # By keyword, each of these two is the thing itself or its section.
    model, data = _positional(model, sections, "model"), _positional(data, sections, "data")
    if data is None and not config and "data" not in sections:
        raise InputError("give the data: a Dataset, a DataLoader, a pair of tensors or a path")
    own_model = None if isinstance(model, str | PathLike) else _checked_model(model, sections)
    own_data = None if isinstance(data, str | PathLike) else data
    callbacks = _checked_callbacks(modifiers, sections)

    # What is no object is a setting, and wins over the files and over those before it.
    entries = [
        ("data.batch_size", loader_batch_size(data)),
        *sections.items(),
        ("model.name", model if own_model is None else None),
        ("data", _data_section(data)),
        ("objective", None if isinstance(objective, Objective) else objective),
        ("threat", None if isinstance(threat, Threat) else threat),
        ("data.batch_size", batch_size),
        ("seed_everything", seed),
    ]
    files = [config] if isinstance(config, str | PathLike) else config
    given = [(key, value) for key, value in entries if value is not None or key in SWITCHES]
    settings = Settings(files, given, origin="robustvit.fit")
    if own_data is not None:
        # A Dataset brings its own transforms.
        settings.values["data"] = {"augment": False, **settings.values["data"], "root": None}
    plan = _plan(settings, objective, threat, callbacks, model=own_model, data=own_data, validation=validation)

    folder = Path(out).expanduser() if out else None
    with restored_process(plan.seed_everything):
        resume = resume_point(folder, ckpt_path)
        setup = set_up(plan, folder, resume, model=own_model, data=own_data, validation=validation)
        try:
            folder = train(setup)
        except SystemExit as stop:
            # Ctrl-C has saved the run, and must not end a notebook's kernel.
            raise KeyboardInterrupt if stop.code == 128 + signal.SIGINT else stop from None

    best = read_checkpoint(find_checkpoint(folder)).weights if setup.trainer.is_global_zero else {}
    folder, best = setup.trainer.strategy.broadcast((folder, best))
    setup.classifier.backbone.load_state_dict(best)
    return Run((setup.classifier if own_model is None else own_model).eval(), folder)


def _positional(given: Any, sections: dict[str, Any], name: str) -> Any:
    return sections.pop(name, None) if given is None and not isinstance(sections.get(name), dict) else given


def _checked_model(model: Any, sections: dict[str, Any]) -> nn.Module | None:
    if not isinstance(model, nn.Module | None):
        raise InputError(f"the model must be a torch.nn.Module or a name, not a {type(model).__name__}")
    if model is not None and "model" in sections:
        raise InputError("the section `model` builds a network, and this call was given one: leave out either")
    return model


def _checked_callbacks(modifiers: Iterable[Callback], sections: dict[str, Any]) -> list[Callback]:
    """With those that it takes out of the section `trainer`."""
    trainer = dict(sections.get("trainer") or {})
    callbacks = [*modifiers, *(trainer.pop("callbacks", None) or ())]
    sections["trainer"] = trainer or None
    if stray := [each for each in callbacks if not isinstance(each, Callback) or isinstance(each, Objective)]:
        raise InputError(f"modifiers are callbacks such as Ema(), with the objective apart, and {stray[0]!r} is none")
    return callbacks


def _data_section(data: Any) -> dict[str, Any] | None:
    if isinstance(data, str | PathLike):
        name, root = name_and_root(data)
        return {"name": name, "root": root} if root is not None else {"name": name}
    return None if data is None else {"name": FROM_PYTHON}


def _plan(settings: Settings, objective: Any, threat: Any, callbacks: list[Callback], **objects: Any) -> FitConfig:
    """The config, with the caller's objects in it. A threat given to the objective counts as one given to `fit`."""
    own = objective if isinstance(objective, Objective) else None
    asked = own.threat if own and own.has_own_threat else None
    chosen = asked if threat is None else threat
    plan = read_config(
        settings, objective=own, threat=chosen if isinstance(chosen, Threat) else None, callbacks=callbacks
    )
    if asked and not _agrees(asked, plan.threat):
        raise InputError(f"the objective is for {asked.budget}, and the threat is {plan.threat.budget}: give one")
    if plan.threat.resolution is not None:
        plan = replace(plan, data=replace(plan.data, size=plan.threat.resolution))

    unnamed = [name for name, each in objects.items() if each is not None]
    if not all(is_built_in(type(each)) for each in callbacks):
        unnamed.append("modifiers")
    if own and (not is_built_in(type(own)) or isinstance(getattr(own, "teacher", None), nn.Module)):
        unnamed.append("objective")
    return replace(plan, from_python=tuple(unnamed))


def _agrees(asked: Threat, threat: Threat) -> bool:
    """`threat` may add to a norm and an eps, as with a mask."""
    return (asked.norm, asked.eps) == (threat.norm, threat.eps) and asked.details in ({}, threat.details)
