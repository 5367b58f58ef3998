import gc
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from robustvit.models import memory
from robustvit.strategies import PGD
from robustvit.strategies.attacker import Attacker
from tests import tiny


@pytest.fixture
def trim(monkeypatch):
    """The call that gives memory back. What the real heap then does depends on all that ran before."""
    gc.collect()
    monkeypatch.setattr(memory, "_open_contexts", 0)
    monkeypatch.setattr(memory, "_GLIBC", Mock())
    return memory._GLIBC.malloc_trim


def test_memory_is_kept_until_the_outermost_context_ends(trim):
    with memory.reusing_memory(torch.device("cpu")):
        with memory.reusing_memory(torch.device("cpu")):
            pass
        trim.assert_not_called()
    trim.assert_called_once()


@pytest.mark.parametrize("compiles", [False, True])
def test_only_a_compiled_loop_keeps_its_memory_between_calls(trim, monkeypatch, compiles):
    monkeypatch.setattr(Attacker, "compile", lambda *_: None)
    objective = PGD(steps=1).compile(compiles)
    objective.perturb(nn.Sequential(nn.Flatten(), nn.Linear(768, 10)), *tiny.batch())
    assert trim.called != compiles
    objective.compile(False)
    trim.assert_called_once()
