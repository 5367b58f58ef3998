"""robustvit bench"""

import inspect
import json
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from robustvit.config.flags import HELP_FLAGS, call_with_flags
from robustvit.errors import InputError
from robustvit.files import fresh_folder, write_text

FORMAT = 1
# Each one's function under robustvit.bench, which returns its cases, and a summary.
BENCHMARKS = {
    "train": ("speed.train", "adversarial training, against timm with torchattacks"),
    "perturb": ("speed.perturb", "the attack in a loop of your own, against torchattacks"),
    "loader": ("speed.loader", "loading CIFAR-10 at 256 px, against torchvision"),
    "reit": ("speed.reit", "what ReiT costs over the plain model"),
    "attack": ("attack.run", "the adaptive suite, against reference AutoAttack or Sparse-RS"),
    "distance": ("distance.run", "the distance suite, against FAB and FMN"),
}


def run(argv: list[str]) -> None:
    if not argv or argv[0] in HELP_FLAGS:
        print("usage: robustvit bench NAME [--out DIR] [--help]\n")
        print(*(f"  {name:10}{summary}" for name, (_, summary) in BENCHMARKS.items()), sep="\n")
        return
    if (name := argv[0]) not in BENCHMARKS:
        raise InputError(f"unknown benchmark {name!r}: choose {', '.join(BENCHMARKS)}")
    benchmark = resolve_name(f"robustvit.bench.{BENCHMARKS[name][0]}")

    @wraps(benchmark)
    def recorded(out: str | None = None, **arguments: Any) -> None:
        folder = None if out is None else _unused(Path(out).expanduser())
        cases = benchmark(**arguments)
        _write(cases, argv, (folder or fresh_folder(f"bench-{name}")) / "bench.json")

    # The flags and their help are the benchmark's own, and --out.
    out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
    recorded.__signature__ = inspect.Signature([*inspect.signature(benchmark).parameters.values(), out])  # type: ignore[attr-defined]
    recorded.__annotations__ = benchmark.__annotations__ | {"out": str | None}
    recorded.__doc__ = (
        f"{inspect.getdoc(benchmark)}\n    out: The folder for bench.json. Default: a fresh one under runs/."
    )
    call_with_flags(recorded, argv[1:], f"bench {name}")


def _unused(folder: Path) -> Path:
    if (folder / "bench.json").exists():
        raise InputError(f"{folder} already holds a bench.json: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write(cases: list[dict[str, Any]], argv: list[str], path: Path) -> None:
    from robustvit.bench import machine

    context = {"format": FORMAT, "command": ["robustvit", "bench", *argv], **machine.describe()}
    write_text(path, json.dumps([case | context for case in cases], indent=2) + "\n")
    for case in cases:
        ratio = "no finite ratio" if case["ratio"] is None else f"{case['ratio']:7.2f}x"
        in_time = f" in passes, {case['time_ratio']:.2f}x in time" if case.get("time_ratio") else ""
        print(f"{case['name']:40} {ratio}{in_time}")
    print(f"Above 1, robustvit is ahead. The details are in {path}")
