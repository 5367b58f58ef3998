import ctypes
import gc
import platform

import pytest
import torch
from torch import nn

from robustvit.models.memory import reusing_memory
from robustvit.strategies import PGD
from robustvit.strategies.attacker import Attacker
from tests import tiny

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")


def is_reusing():
    """Whether a large block comes from the heap, which ends at the program break, and not from a mapping of its own."""
    gc.collect()
    sbrk = ctypes.CDLL(None).sbrk
    sbrk.argtypes, sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    block = torch.empty(2**30, dtype=torch.uint8)
    return block.data_ptr() < sbrk(0)


def test_memory_is_reused_until_the_outermost_context_ends():
    with reusing_memory(torch.device("cpu")):
        with reusing_memory(torch.device("cpu")):
            assert is_reusing()
        assert is_reusing()
    assert not is_reusing()


@pytest.mark.parametrize("is_long", [False, True])
def test_only_a_long_loop_keeps_its_memory_and_only_while_its_objective_lives(monkeypatch, is_long):
    monkeypatch.setattr(Attacker, "compile", lambda *_: None)
    objective = PGD(steps=1).compile(is_long)
    objective.perturb(nn.Sequential(nn.Flatten(), nn.Linear(768, 10)), *tiny.batch())
    assert is_reusing() == is_long
    del objective
    assert not is_reusing()
