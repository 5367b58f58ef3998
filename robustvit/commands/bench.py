"""robustvit bench"""

import json
from importlib import import_module
from pathlib import Path

from robustvit.bench import machine
from robustvit.config.parser import Parser
from robustvit.specs.errors import InputError
from robustvit.specs.files import fresh_folder, write_text

FORMAT = 1
BENCHMARKS = {
    "train": "adversarial training, against timm with torchattacks",
    "loader": "loading CIFAR-10 at 256 px, against torchvision",
    "reit": "what ReiT costs over the plain model",
    "attack": "the adaptive suite, against reference AutoAttack",
}


def run(argv: list[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help"):
        print("usage: robustvit bench NAME [--out DIR] [--help]\n")
        print(*(f"  {name:8}{summary}" for name, summary in BENCHMARKS.items()), sep="\n")
        return
    if name not in BENCHMARKS:
        raise InputError(f"unknown benchmark {name!r}: choose {', '.join(BENCHMARKS)}")

    benchmark = import_module(f"robustvit.bench.{name}").run
    parser = Parser(prog=f"robustvit bench {name}", description=BENCHMARKS[name])
    parser.add_function_arguments(benchmark, as_group=False)
    parser.add_argument("--out", type=str | None, help="The folder for bench.json. Default: a fresh one under runs/.")
    arguments = vars(parser.instantiate(parser.parse_args(argv[1:])))
    out = arguments.pop("out")
    if out is not None:
        out = Path(out).expanduser()
        if (out / "bench.json").exists():
            raise InputError(f"{out} already holds a bench.json: choose another --out")
        out.mkdir(parents=True, exist_ok=True)

    cases = benchmark(**arguments)
    context = {"format": FORMAT, "command": ["robustvit", "bench", *argv], **machine.describe()}
    path = (out or fresh_folder(f"bench-{name}")) / "bench.json"
    write_text(path, json.dumps([case | context for case in cases], indent=2) + "\n")
    for case in cases:
        print(f"{case['name']:40} {case['ratio']:7.2f}x")
    print(f"Above 1, robustvit is ahead. The details are in {path}")
