"""robustvit fit"""

from pathlib import Path

import yaml

from robustvit.config.parser import Parser
from robustvit.config.settings import Settings, split_flags
from robustvit.specs.run_files import CONFIG
from robustvit.training import folder
from robustvit.training.config import OBJECTIVES, SECTIONS, SWITCHES, objective_class, read_config
from robustvit.training.run import fit


def run(argv: list[str]) -> None:
    pairs = split_flags([word for word in argv if word not in ("-h", "--help", "--print_config")])
    files = [value for key, value in pairs if key == "config"]
    flags = [(key, value) for key, value in pairs if key not in ("config", "out", "ckpt_path")]
    if "-h" in argv or "--help" in argv:
        _help_parser(Settings(files, flags)).print_help()
        return

    given = {key: value for key, value in pairs if value not in ("None", "null")}
    out = Path(given["out"]).expanduser() if "out" in given else None
    resume = folder.resume_point(out, given.get("ckpt_path"))
    if resume is not None and not files:
        files = [str(resume.absolute().with_name(CONFIG))]
    config = read_config(Settings(files, flags))
    if "--print_config" in argv:
        print(yaml.safe_dump(config.resolved, sort_keys=False, allow_unicode=True), end="")
    else:
        fit(config, out, resume)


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
