"""What every verb makes of a bad flag, and of a lack of memory."""

import shlex
from dataclasses import dataclass

import pytest
import torch

from robustvit.commands import main
from robustvit.config.parser import call_with_flags
from robustvit.strategies import NAT


def refusal(command, capsys):
    with pytest.raises(SystemExit) as end:
        main(shlex.split(command))
    assert end.value.code == 2
    return capsys.readouterr().err.splitlines()[-1].partition(": ")[2]


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("evaluate --norm l7", "--norm must be l1, l2, linf, patch, union or null, not 'l7'"),
        ("evaluate --samples=many", "--samples must be int or null, not 'many'"),
        ("evaluate --seed None", "--seed must be int, not 'null'"),
        ("evaluate --eps 0,03", "--eps must be a number such as 0.03 or 8/255, or null, not '0,03'"),
        ("evaluate --curve 2/255", "--curve must be a list of numbers such as 0.03 or 8/255, not '2/255'"),
        ("evaluate --reit off", "--reit must be keys with values or null, not 'off'"),
        ("evaluate --model resnet18", "--model must be keys with values, not 'resnet18'"),
        ("reproduce reit --wandb.mode=on", "--wandb.mode must be offline, online, disabled or null, not 'on'"),
        ("bench loader --pgd=maybe", "--pgd must be true or false, not 'maybe'"),
        ("bench train --jobs=0", "jobs must be at least 1, not 0"),
    ],
)
def test_a_value_of_the_wrong_type_is_told_what_would_do(capsys, command, line):
    assert refusal(command, capsys) == line


@pytest.mark.parametrize(
    ("text", "read"), [("~", "~/"), *((text, text) for text in ("007", "2024_01", "2024-13-45", "1.10", "no", "[old]"))]
)
def test_a_flag_that_wants_a_path_gets_it_as_written(text, read):
    def verb(out: str | None = None):
        return out

    assert call_with_flags(verb, ["--out", text], "verb") == read


@dataclass(eq=False, kw_only=True)
class Greedy(NAT):
    def loss(self, *_):
        return torch.empty(2**60, dtype=torch.uint8)


@dataclass(eq=False, kw_only=True)
class Faulty(NAT):
    def loss(self, *_):
        return torch.ones(2) @ torch.ones(3)


def fit_with(objective, out):
    files = "--config configs/demo.yaml --config configs/smoke.yaml"
    return f"fit {files} --wandb.mode=disabled --objective={__name__}.{objective.__name__} --out {out}"


def test_a_lack_of_memory_names_the_flags_that_lower_it(tmp_path, capsys):
    assert refusal(fit_with(Greedy, tmp_path), capsys).startswith("out of memory: lower --data.batch_size")


def test_a_fault_in_a_users_code_keeps_its_traceback(tmp_path):
    with pytest.raises(RuntimeError, match="size"):
        main(shlex.split(fit_with(Faulty, tmp_path)))
