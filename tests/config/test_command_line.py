"""What every verb makes of a bad flag, and of a lack of memory."""

import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch

from robustvit.commands import VERBS, main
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
        ("evaluate --seed None", "--seed must be int, not null or left empty"),
        ("evaluate --eps 0,03", "--eps must be a number such as 0.03 or 8/255, or null, not '0,03'"),
        ("evaluate --curve [big]", "--curve must be a list of numbers such as 0.03 or 8/255, not '[big]'"),
        ("evaluate --reit off", "--reit must be keys with values or null, not 'off'"),
        ("evaluate --model resnet18", "--model must be keys with values, not 'resnet18'"),
        ("reproduce reit --wandb.mode=on", "--wandb.mode must be offline, online, disabled or null, not 'on'"),
        ("bench loader --pgd=maybe", "--pgd must be true or false, not 'maybe'"),
        ("bench train --jobs=0", "jobs must be at least 1, not 0"),
    ],
)
def test_a_value_of_the_wrong_type_is_told_what_would_do(capsys, command, line):
    assert refusal(command, capsys) == line


HELP_OF_EACH_VERB = """
import contextlib, sys
from robustvit.commands import VERBS, main
for words in [[], *([verb, "--help"] for verb in VERBS)]:
    with contextlib.suppress(SystemExit):
        main(words)
    print("Imported by", words[:1], sorted(sys.modules.keys() & sys.argv[1:]), file=sys.stderr)
"""
SLOW_TO_IMPORT = "torch lightning timm transformers scipy sklearn matplotlib pandas pyarrow onnx onnxruntime wandb"


@pytest.mark.slow
def test_no_help_waits_for_a_library_that_is_slow_to_import():
    command = [sys.executable, "-c", HELP_OF_EACH_VERB, *SLOW_TO_IMPORT.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr.splitlines() == [f"Imported by {words} []" for words in [[], *([verb] for verb in VERBS)]]
    assert all(f"usage: robustvit {verb} " in result.stdout and f"    {verb}" in result.stdout for verb in VERBS)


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
