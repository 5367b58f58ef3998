"""robustvit fit"""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robustvit.config.arguments import Argument
from robustvit.config.flags import HELP_FLAGS, Overrides, call_with_flags
from robustvit.config.help import Section, print_help
from robustvit.config.settings import CLASS_KEY, Settings
from robustvit.durations import spell_cost
from robustvit.training.catalogue import find_objective, modifiers, objectives
from robustvit.training.options import OPTIONAL_SECTIONS, SECTIONS

if TYPE_CHECKING:
    from robustvit.training.setup import Setup

log = logging.getLogger(__name__)
# A run on fewer images ends about as soon as it is timed.
FEWEST_ESTIMATED_IMAGES = 200


def run(argv: list[str]) -> None:
    if HELP_FLAGS & set(argv):
        settings = call_with_flags(_settings, [word for word in argv if word not in HELP_FLAGS], "fit")
        print_help(fit, "fit", _sections(settings))
    else:
        call_with_flags(fit, argv, "fit")


def fit(
    config: Sequence[str] = (),
    out: str | None = None,
    ckpt_path: str | None = None,
    print_config: bool = False,
    dry_run: bool = False,
    seed_everything: int | None = None,
    overrides: Overrides = (),
) -> None:
    """Train a model. Later files win over earlier ones, and flags win over files.

    The sections from reit on are off until a key of theirs is set. --reit=true and --reit=null switch one.

    Args:
        config: A YAML file, here or among those shipped. May be repeated.
        out: The run's folder. Default: a fresh one under runs/.
        ckpt_path: A checkpoint to go on from. last is the one in --out.
        print_config: Print the resolved config, and train nothing.
        dry_run: Check the run and say how long it would take.
        seed_everything: Seeds the weights, the order and the attack. Default: the config's, else 0.
        overrides: Any key of a config, as listed below.
    """
    from robustvit.reproduction.downloads import Downloads
    from robustvit.results.run import CONFIG
    from robustvit.training.config import read_config
    from robustvit.training.folder import as_yaml
    from robustvit.training.process import restored_process
    from robustvit.training.resume import resume_point, stored_settings
    from robustvit.training.run import train
    from robustvit.training.setup import set_up

    if seed_everything is not None:
        overrides = [*overrides, ("seed_everything", str(seed_everything))]
    folder = Path(out).expanduser() if out else None
    resume = resume_point(folder, ckpt_path)
    if resume is not None and not config:
        config = [str(resume.absolute().with_name(CONFIG))]
        plan = read_config(stored_settings(Path(config[0]), overrides))
    else:
        plan = read_config(Settings(config, overrides))
    if print_config:
        print(as_yaml(plan.resolved), end="")
        return

    words = [*(f"--config={file}" for file in config), *(f"--{key}={value}" for key, value in overrides)]
    Downloads.of_run(plan, starts=resume is None).require(plan.data.root, shlex.join(words))
    with restored_process(plan.seed_everything):
        setup = set_up(plan, folder, resume)
        if dry_run:
            print(_estimate(setup))
            return
        images = (setup.steps - setup.first_step) * plan.data.batch_size
        if setup.trainer.is_global_zero and images >= FEWEST_ESTIMATED_IMAGES:
            log.info(_estimate(setup))
        train(setup)


def _estimate(setup: "Setup") -> str:
    config, side = setup.config, setup.data.dataset.size
    shorter = "try --objective=n_fgsm, a lower --trainer.max_epochs or a smaller --model.image_size"
    if config.data.name.startswith("cifar"):
        shorter = "try experiments/cifar10_deitt_cpu.yaml or experiments/cifar10_pocket_best.yaml"
    text = spell_cost(setup.expected_seconds(), shorter)
    if (inside := setup.header.spec.image_size) > side and config.model.image_size is None:
        text += (
            f" The model enlarges the {side} px images to {inside} px, which is about "
            f"{(inside / side) ** 2:.0f} times the work of --model.image_size={side}."
        )
    return text


def _settings(
    config: Sequence[str] = (), print_config: bool = False, dry_run: bool = False, overrides: Overrides = ()
) -> Settings:
    return Settings(config, overrides)


def _sections(settings: Settings) -> list[Section]:
    """With the keys of the objective that the settings name."""
    path = str(settings.section("objective").get(CLASS_KEY, "pgd"))
    if built_in := find_objective(path):
        objective = built_in.keys("objective")
    else:
        from robustvit.training.callbacks import objective_class

        objective = Section.of("objective", objective_class(path))
    choices = (
        f"{', '.join(objectives())} or your own module.Class. --objective=NAME is short for it, and with --help lists "
        "that objective's keys."
    )
    keys = {CLASS_KEY: Argument(str, "pgd")} | {
        key: each for key, each in objective.arguments.items() if key != "threat"
    }
    return [
        replace(objective, arguments=keys, about=objective.about | {CLASS_KEY: choices}),
        *(Section.of(name, kind) for name, kind in (SECTIONS | OPTIONAL_SECTIONS).items()),
        *(each.keys(name) for name, each in modifiers().items()),
    ]
