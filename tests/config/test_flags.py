"""A typed function as a verb."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytest

from robustvit.config.flags import Overrides, call_with_flags
from robustvit.errors import InputError
from robustvit.threats.fraction import Fraction


@dataclass(frozen=True)
class Images:
    """The images.

    Args:
        root: Where they lie.
    """

    name: str = "digits"
    root: str | None = None
    whole: bool = False


def measure(
    checkpoint: Sequence[str] = (),
    out: str | Path | None = None,
    data: Images = Images("cifar10"),
    norm: Literal["linf", "l2"] | None = None,
    eps: Fraction | None = None,
    curve: Sequence[Fraction] = (),
    seed: int = 0,
    pretrained: bool | str = True,
    least: float | str | None = None,
    reit: dict[str, Any] | None = {},  # noqa: B006
    compile: bool = True,
    dry_run: bool = False,
):
    """Measure a model.

    Args:
        seed: Seeds 100% of the work.
    """
    return locals()


def predict(first: str, rest: list[str], /, *, out: str, all: bool = False, overrides: Overrides = ()):
    return first, rest, out, all, overrides


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        *((f"--out {text}", "out", text) for text in ("~", "007", "2024_01", "2024-13-45", "1.10", "no", "[old]")),
        ("--out=None", "out", None),
        ("--seed 1 --seed=010", "seed", 10),
        ("--seed -1", "seed", -1),
        ("--eps 8/255", "eps", 8 / 255),
        ("--curve [2/255,0.5]", "curve", [2 / 255, 0.5]),
        ("--curve 2/255", "curve", [2 / 255]),
        ("--checkpoint a 007 --checkpoint '[b]'", "checkpoint", ["a", "007", "[b]"]),
        ("--checkpoint [a,007]", "checkpoint", ["a", "007"]),
        ("--pretrained False", "pretrained", False),
        ("--pretrained 1.10", "pretrained", "1.10"),
        ("--least 0.45", "least", 0.45),
        ("--least 45%", "least", "45%"),
        ("--data.root=007 --data.whole true", "data", Images("cifar10", "007", True)),
        ("--data '{name: folder}' --data.root a", "data", Images("folder", "a")),
        ("--reit.pair=false --reit.intensity 1e-1", "reit", {"pair": False, "intensity": 0.1}),
        ("--reit null", "reit", None),
        ("--compile false", "compile", False),
        ("--dry-run", "dry_run", True),
    ],
)
def test_a_flag_is_read_by_its_type(flags, name, value):
    assert call_with_flags(measure, shlex.split(flags), "measure")[name] == value


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--norm l7", "--norm must be linf, l2 or null, not 'l7'"),
        ("--seed=many", "--seed must be int, not 'many'"),
        ("--seed=yes", "--seed must be int, not 'yes'"),
        ("--seed None", "--seed must be int, not null or left empty"),
        ("--eps 0,03", "--eps must be a number such as 0.03 or 8/255, or null, not '0,03'"),
        ("--curve [big]", "--curve must be a list of numbers such as 0.03 or 8/255, not '[big]'"),
        ("--reit off", "--reit must be keys with values or null, not 'off'"),
        ("--data resnet18", "--data must be keys with values, not 'resnet18'"),
        ("--compile=maybe", "--compile must be true or false, not 'maybe'"),
        ("--data.rot a", "unknown flag --data.rot: did you mean --data.root?"),
        ("--dryrun", "unknown flag --dryrun: did you mean --dry_run?"),
        ("--seed.value 1", "unknown flag --seed.value: did you mean --seed?"),
        ("--seed --dry-run", "--seed needs a value"),
        ("runs/a", "'runs/a' is not a flag: write --key=value"),
    ],
)
def test_a_bad_flag_is_told_what_would_do(flags, line):
    with pytest.raises(InputError) as refusal:
        call_with_flags(measure, shlex.split(flags), "measure")
    assert str(refusal.value) == line


def test_words_switches_and_overrides_stand_in_any_order():
    words = shlex.split("--all 007 --data.size 8 1.10 --out=o --reit=null -- --c")
    overrides = [("data.size", "8"), ("reit", "null")]
    assert call_with_flags(predict, words, "predict") == ("007", ["1.10", "--c"], "o", True, overrides)


@pytest.mark.parametrize(("flags", "missing"), [("a --out o", "give REST"), ("a b", "give --out")])
def test_what_is_required_is_asked_for(flags, missing):
    with pytest.raises(InputError, match=missing):
        call_with_flags(predict, flags.split(), "predict")


def test_the_help_has_the_docstrings_types_and_defaults(capsys):
    with pytest.raises(SystemExit, match="0"):
        call_with_flags(measure, ["--help"], "measure")
    text = " ".join(capsys.readouterr().out.split())
    assert "Measure a model." in text
    assert "--seed SEED Seeds 100% of the work. (int; default: 0)" in text
    assert "--data.name NAME (text; default: cifar10) --data.root ROOT Where they lie." in text
    assert "--dry-run" in text
