"""robustvit fit"""

import logging
import shlex
from pathlib import Path

import yaml

from robustvit.config.parser import Parser
from robustvit.config.settings import Settings, split_flags
from robustvit.durations import spell_cost
from robustvit.reproduction.downloads import Downloads
from robustvit.results.run import CONFIG
from robustvit.training import folder
from robustvit.training.config import OBJECTIVES, SECTIONS, SWITCHES, objective_class, read_config
from robustvit.training.cost import rehearse, training_seconds
from robustvit.training.hardware import allowed_seconds
from robustvit.training.run import train
from robustvit.training.setup import Setup, set_up

log = logging.getLogger(__name__)
# A run on fewer images ends as soon as its rehearsal would.
FEWEST_ESTIMATED_IMAGES = 200
_BARE_FLAGS = ("-h", "--help", "--print_config", "--dry-run")


def run(argv: list[str]) -> None:
    pairs = split_flags([word for word in argv if word not in _BARE_FLAGS])
    files = [value for key, value in pairs if key == "config"]
    flags = [(key, value) for key, value in pairs if key not in ("config", "out", "ckpt_path")]
    if "-h" in argv or "--help" in argv:
        _help_parser(Settings(files, flags)).print_help()
        return

    given = {key: value for key, value in pairs if value not in ("None", "null")}
    out = Path(given["out"]).expanduser() if "out" in given else None
    resume = folder.resume_point(out, given.get("ckpt_path"))
    if resume is not None and not files:
        files = [str(beside := resume.absolute().with_name(CONFIG))]
        settings = folder.stored_settings(beside, flags)
    else:
        settings = Settings(files, flags)
    config = read_config(settings)
    if "--print_config" in argv:
        print(yaml.safe_dump(config.resolved, sort_keys=False, allow_unicode=True), end="")
        return

    words = [f"--{key}={value}" for key, value in [*(("config", file) for file in files), *flags]]
    Downloads.of_run(config, starts=resume is None).require(config.data.root, shlex.join(words))
    planned = set_up(config, out, resume)
    log.info(planned.data.dataset.note)
    if "--dry-run" in argv:
        print(_estimate(planned))
        return
    images = (planned.steps - planned.first_step) * config.data.batch_size
    if planned.trainer.is_global_zero and images >= FEWEST_ESTIMATED_IMAGES:
        log.info(_estimate(planned))
    train(planned)


def _estimate(planned: Setup) -> str:
    config, dataset, devices = planned.config, planned.data.dataset, planned.trainer.world_size
    pace = rehearse(config, dataset, devices)
    seconds = training_seconds(config, pace, len(dataset.train), len(dataset.validation), planned.first_step, devices)
    shorter = "try --objective=n_fgsm, a lower --trainer.max_epochs or a smaller --model.image_size"
    if config.data.name.startswith("cifar"):
        shorter = "try experiments/cifar10_deitt_cpu.yaml or experiments/cifar10_pocket_best.yaml"
    text = spell_cost(min(seconds, allowed_seconds(config.trainer)), shorter)
    if (inside := planned.header.spec.image_size) > dataset.size and config.model.image_size is None:
        text += (
            f" The model enlarges the {dataset.size} px images to {inside} px, which is about "
            f"{(inside / dataset.size) ** 2:.0f} times the work of --model.image_size={dataset.size}."
        )
    return text


def _help_parser(settings: Settings) -> Parser:
    parser = Parser(
        prog="robustvit fit",
        usage="robustvit fit --config FILE [--config MORE] [--section.key=value] [--out DIR] [--ckpt_path FILE|last]",
        description="Train a model. Later files win over earlier ones, and flags win over files. The sections "
        f"{', '.join(SWITCHES)} are off until a key of theirs is set; --reit=true and --reit=null switch one.",
    )
    parser.add_argument("--config", metavar="FILE", help="A YAML file, here or among those shipped. May be repeated.")
    parser.add_argument("--out", metavar="DIR", help="The run's folder. Default: a fresh one under runs/.")
    parser.add_argument("--ckpt_path", metavar="FILE|last", help="Go on from a checkpoint. last is the one in --out.")
    parser.add_argument("--print_config", action="store_true", help="Print the resolved config, and train nothing.")
    parser.add_argument("--dry-run", action="store_true", help="Check the run and say how long it would take.")
    parser.add_argument("--seed_everything", type=int, default=0, help="Seeds the weights, the order and the attack.")
    parser.add_argument(
        "--objective.class_path",
        default="pgd",
        help=f"{', '.join(OBJECTIVES)} or your own module.Class. --objective=NAME is short for it, and with --help "
        "lists that objective's keys.",
    )
    objective = (settings.values.get("objective") or {}).get("class_path", "pgd")
    for name, kind in {"objective": objective_class(objective), **SECTIONS, **SWITCHES}.items():
        parser.add_class_arguments(kind, name, fail_untyped=False)
    return parser
