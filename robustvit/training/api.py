"""Training from Python."""

import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from lightning import Callback
from torch import nn

from robustvit.config.settings import CLASS_KEY, THREAT_KEYS, Settings
from robustvit.data.given import loader_batch_size
from robustvit.data.known import KNOWN_SETS
from robustvit.errors import InputError
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.seeding import seeded
from robustvit.strategies import Objective
from robustvit.threats import Threat
from robustvit.training.config import FROM_PYTHON, OBJECTIVES, SWITCHES, FitConfig, plain_fields, read_config
from robustvit.training.folder import resume_point
from robustvit.training.run import train
from robustvit.training.setup import set_up

Flags = Iterator[tuple[str, Any]]
_ORIGIN = "robustvit.fit"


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
    """Train `model` in place, as `robustvit fit` would. The caller's random state comes back as it was.

    Args:
        model: Any module from images in [0, 1] to logits, or a name such as `--model.name` takes.
        data: A Dataset or DataLoader of (image, label), a pair of tensors, a path, or the name of a known set.
        validation: The images that choose the best weights, in any of those forms. Default: some held out of `data`.
        threat: Default: the objective's, which is `Linf(8 / 255)` but for SMART+.
        objective: Default: PGD with 10 steps.
        modifiers: Strategies such as `Ema()`, and any other Lightning callbacks.
        batch_size: In total over all devices. Default: a DataLoader's own, else 128.
        config: YAML files, over which all other arguments win.
        out: The run's folder. Default: a fresh one under runs/.
        ckpt_path: "last" goes on with the run in `out`, if the call is otherwise the same.
        sections: Any section of a config, such as `trainer={"max_epochs": 10}` or `data={"size": 64}`.
    """
    # By keyword, each of these two is the thing itself or its section.
    model, data = _thing(model, sections, "model"), _thing(data, sections, "data")
    own_model, own_data = (None if isinstance(each, str | PathLike) else each for each in (model, data))
    if own_model is not None and not isinstance(own_model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module or a name, not a {type(model).__name__}")
    if own_model is not None and "model" in sections:
        raise InputError("the section `model` builds a network, and this call was given one: leave out either")
    if data is None and not config and "data" not in sections:
        raise InputError("give the data: a Dataset, a DataLoader, a pair of tensors or a path")

    trainer = dict(sections.pop("trainer", None) or {})
    callbacks = [*modifiers, *(trainer.pop("callbacks", None) or ())]
    if stray := [each for each in callbacks if not isinstance(each, Callback) or isinstance(each, Objective)]:
        raise InputError(f"modifiers are callbacks such as Ema(), with the objective apart, and {stray[0]!r} is none")
    switches = {kind: name for name, kind in SWITCHES.items()}
    own_callbacks = [each for each in callbacks if type(each) not in switches]
    is_own = isinstance(objective, Objective) and type(objective) not in OBJECTIVES.values()

    flags = [
        ("data.batch_size", loader_batch_size(data)),
        *sections.items(),
        ("trainer", trainer or None),
        ("model.name", model if own_model is None else None),
        *_data_flags(data),
        *_strategy_flags(threat, objective, is_own),
        *((switches[type(each)], plain_fields(each)) for each in callbacks if type(each) in switches),
        ("data.batch_size", batch_size),
        ("seed_everything", seed),
    ]
    files = [config] if isinstance(config, str | PathLike) else config
    settings = Settings(files, [(key, value) for key, value in flags if value is not None or key in SWITCHES], _ORIGIN)
    if own_data is not None:
        # A Dataset brings its own transforms.
        settings.values["data"] = {"augment": False, **settings.values["data"], "root": None}
    plan = read_config(settings, objective if isinstance(objective, Objective) and is_own else None)
    handed = {"model": own_model, "data": own_data, "validation": validation, "modifiers": own_callbacks or None}
    plan = _with_objects(plan, [name for name, each in handed.items() if each is not None] + ["objective"] * is_own)
    plan.modifiers.extend(own_callbacks)

    folder = Path(out).expanduser() if out else None
    resume = resume_point(folder, str(ckpt_path) if ckpt_path else None)
    with seeded(plan.seed_everything):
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


def _thing(given: Any, sections: dict[str, Any], name: str) -> Any:
    return sections.pop(name, None) if given is None and not isinstance(sections.get(name), dict) else given


def _data_flags(data: Any) -> Flags:
    if isinstance(data, str) and data in (known.name for known in KNOWN_SETS):
        yield "data.name", data
    elif isinstance(data, str | PathLike):
        yield "data", {"name": "folder", "root": Path(data)}
    elif data is not None:
        yield "data.name", "given"


def _strategy_flags(threat: Any, objective: Any, is_own: bool) -> Flags:
    if isinstance(objective, Objective):
        if objective.threat != objective.default_threat:
            if isinstance(threat, Threat) and (threat.norm, threat.eps) != (objective.norm, objective.eps):
                raise InputError(f"the objective is for {objective.threat}, and the threat is {threat}: give one")
            threat = threat or objective.threat
        arguments = {key: value for key, value in plain_fields(objective).items() if key not in THREAT_KEYS}
        objective = None if is_own else {CLASS_KEY: type(objective).__name__, **arguments}
    if isinstance(threat, Threat):
        if threat.resolution is not None:
            yield "data.size", threat.resolution
        threat = {"norm": threat.norm, "eps": threat.eps, **threat.details}
    yield from {"objective": objective, "threat": threat}.items()


def _with_objects(config: FitConfig, handed: list[str]) -> FitConfig:
    """Mark a config that the command line could not run again."""
    return replace(config, resolved=config.resolved | {FROM_PYTHON: handed}) if handed else config
