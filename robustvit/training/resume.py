"""Finding the checkpoint to go on from, and making sure that it is of this very run."""

import hashlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robustvit.config.settings import CLASS_KEY, COMMAND_LINE, Settings
from robustvit.data.splits import Splits
from robustvit.errors import InputError
from robustvit.migrations.config import empty_settings
from robustvit.models.checkpoint import Checkpoint, find_checkpoint, read_checkpoint
from robustvit.results.run import BEST, CONFIG, LAST
from robustvit.threats import Threat
from robustvit.training.catalogue import objectives
from robustvit.training.config import FROM_PYTHON
from robustvit.training.folder import holds_run, require_resumable
from robustvit.training.slurm import is_requeued_into

log = logging.getLogger(__name__)

# What may change on a resume: where and how fast a run goes, and for how long, but not what it computes.
_FREE_ON_RESUME = (
    "format",
    FROM_PYTHON,
    "trainer.",
    "speed.",
    "wandb.",
    "budget",
    "data.root",
    "data.backend",
    "data.workers",
    "model.pretrained",
    "model.weights_key",
)
# These decide which images a step holds.
_FIXED_ON_RESUME = ("trainer.accumulate_grad_batches", "trainer.limit_train_batches")


def resume_point(out: Path | None, ckpt_path: str | Path | None) -> Path | None:
    """The checkpoint that `--ckpt_path` means. It need not exist: a run can be killed before its first."""
    if str(ckpt_path) == "last" or is_requeued_into(out):
        if out is None:
            raise InputError("--ckpt_path=last needs --out, the folder of the run to go on with")
        if not holds_run(out):
            raise InputError(f"{out} holds no run to go on with: leave out --ckpt_path to start one")
        require_resumable(out)
        return out / LAST
    if not ckpt_path:
        return None
    path = Path(ckpt_path).expanduser()
    return find_checkpoint(path / LAST if path.is_dir() else path)


def stored_state(resume: Path | None) -> Checkpoint | None:
    """What to go on from. best.ckpt is a whole state too, and the run repeats exactly what followed it."""
    if resume is None:
        return None
    if resume.exists():
        return read_checkpoint(resume)
    if (best := resume.with_name(BEST)).exists():
        log.warning("%s is missing, so the run goes on from %s", resume, BEST)
        return read_checkpoint(best)
    if holds_run(resume.parent):
        log.warning("%s has no checkpoint yet, so the run starts over", resume.parent)
    return None


def stored_settings(config: Path, flags: Sequence[tuple[str, str]]) -> Settings:
    """From a config that was only found beside a checkpoint. It may be anyone's, so it must not choose code to run."""
    empty = [(".".join(key), value) for key, value in empty_settings(Settings([config]).values).items()]
    settings = Settings([config], [*empty, *flags])
    for key in _keys_that_name_code(settings.values):
        if settings.origin(key) != COMMAND_LINE:
            raise InputError(f"{config} names code to run, in {key}: if you trust it, add --config {_quoted(config)}")
    return settings


def resume_command(out: Path, config: dict[str, Any]) -> str:
    if FROM_PYTHON in config:
        return f"the same call of robustvit.fit, with out={str(out)!r} and ckpt_path='last'"
    trusted = f" --config {_quoted(out / CONFIG)}" if _keys_that_name_code(config) else ""
    return f"robustvit fit{trusted} --out {_quoted(out)} --ckpt_path=last"


def require_same_run(
    stored: Checkpoint, config: dict[str, Any], threat: Threat, splits: Splits, last_step: int
) -> None:
    """Lightning would silently prefer a checkpoint's settings to the flags."""
    path, stored_config = stored.path, deepcopy(stored.config) | {"data": asdict(stored.data)}
    for (section, key), value in empty_settings(stored_config).items():
        stored_config[section][key] = value
    for key, before, now in _differences(stored_config, config):
        if key in _FIXED_ON_RESUME or not key.startswith(_FREE_ON_RESUME):
            raise InputError(f"{path} is from another run: its {key} is {before}, and this run's is {now}")
    if stored.threat.details != threat.details:
        raise InputError(f"{path} is from another run: its threat is {stored.threat}, and this run's {threat}")
    if stored.images not in (None, parts_digest(splits)) or (stored.card.seen and splits.new_images):
        raise InputError(
            f"the training images have changed since {path}, so the run cannot go on as it was: put them back, or "
            f"start a new run with --model.pretrained={_quoted(path)}"
        )
    if stored.step > last_step:
        raise InputError(
            f"{path} is at step {stored.step}, and this run would end at {last_step}: raise trainer.max_epochs or "
            "trainer.max_steps"
        )


def parts_digest(splits: Splits) -> str:
    """Of which images train and which validate, and of their order."""
    parts = [(list(part.ids), part.truth(slice(None)).tolist()) for part in (splits.train, splits.validation)]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Of the keys that both have, with first those that would explain the others."""
    for key in sorted(before.keys() & now.keys(), key=lambda key: (key not in ("model", "name", CLASS_KEY), key)):
        if isinstance(before[key], dict) and isinstance(now[key], dict) and not prefix:
            yield from _differences(before[key], now[key], f"{key}.")
        elif before[key] != now[key]:
            yield prefix + key, before[key], now[key]


def _keys_that_name_code(values: dict[str, Any]) -> list[str]:
    """The settings that would have `fit` import something."""
    sections = {name: section for name, section in values.items() if isinstance(section, dict)}
    named = {
        f"objective.{CLASS_KEY}": str(sections.get("objective", {}).get(CLASS_KEY, "pgd")) not in objectives(),
        "model.factory": bool(sections.get("model", {}).get("factory")),
        "trainer.callbacks": bool(sections.get("trainer", {}).get("callbacks")),
    }
    return [key for key, is_named in named.items() if is_named]


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
