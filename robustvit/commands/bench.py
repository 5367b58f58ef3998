"""robustvit bench"""

import json
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from robustvit.bench import machine
from robustvit.config.parser import call_with_flags
from robustvit.errors import InputError
from robustvit.files import fresh_folder, write_text

FORMAT = 1
BENCHMARKS = {
    "train": "adversarial training, against timm with torchattacks",
    "loader": "loading CIFAR-10 at 256 px, against torchvision",
    "reit": "what ReiT costs over the plain model",
    "attack": "the adaptive suite, against reference AutoAttack or Sparse-RS",
    "distance": "the distance suite, against FAB and FMN",
}


def run(argv: list[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help"):
        print("usage: robustvit bench NAME [--out DIR] [--help]\n")
        print(*(f"  {name:10}{summary}" for name, summary in BENCHMARKS.items()), sep="\n")
        return
    if name not in BENCHMARKS:
        raise InputError(f"unknown benchmark {name!r}: choose {', '.join(BENCHMARKS)}")

    benchmark = import_module(f"robustvit.bench.{name}").run

    # The flags and their help are the benchmark's own.
    @wraps(benchmark)
    def recorded(out: str | None, **arguments: Any) -> None:
        folder = None if out is None else _claimed(Path(out).expanduser())
        cases = benchmark(**arguments)
        _write(cases, argv, (folder or fresh_folder(f"bench-{name}")) / "bench.json")

    out = {"type": str | None, "help": "The folder for bench.json. Default: a fresh one under runs/."}
    call_with_flags(recorded, argv[1:], f"bench {name}", {"--out": out})


def _claimed(folder: Path) -> Path:
    if (folder / "bench.json").exists():
        raise InputError(f"{folder} already holds a bench.json: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write(cases: list[dict[str, Any]], argv: list[str], path: Path) -> None:
    context = {"format": FORMAT, "command": ["robustvit", "bench", *argv], **machine.describe()}
    write_text(path, json.dumps([case | context for case in cases], indent=2) + "\n")
    for case in cases:
        print(f"{case['name']:40}", "no finite ratio" if case["ratio"] is None else f"{case['ratio']:7.2f}x")
    print(f"Above 1, robustvit is ahead. The details are in {path}")
