"""The pictures of docs/architecture.md show the calls that are really made."""

import re
import sys
from pathlib import Path

import pytest
import torch

import robustvit
from tests import tiny
from tests.manual import ROOT


def fit():
    robustvit.fit(**tiny.settings("cnn", trainer__max_steps=1, trainer__limit_val_batches=0), out="run")


def evaluate():
    robustvit.evaluate(torch.nn.Flatten(), torch.eye(3).view(3, 3, 1, 1), [0, 1, 2], eps=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("call", [fit, evaluate])
def test_the_boxes_are_called_in_the_order_that_they_are_drawn(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, drawing = (ROOT.joinpath("docs/images", call.__name__ + kind).read_text() for kind in (".dot", ".svg"))
    boxes = re.findall(r"label=<(\S+) <b>(\w+)</b>", source)
    assert len(boxes) > 5
    assert all(file in drawing and f">{name}<" in drawing for file, name in boxes)

    called, tracer = [], sys.gettrace()
    sys.settrace(lambda frame, *_: called.append(frame.f_code))
    try:
        call()
    finally:
        sys.settrace(tracer)
    calls = iter(called)
    for file, name in boxes:
        ending = str(Path("robustvit", file))
        assert any(code.co_filename.endswith(ending) and name in code.co_qualname.split(".") for code in calls), name
