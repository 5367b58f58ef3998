"""The guide to auditing a model, followed step by step."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.results.store import read_report
from tests.manual import follow


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
def test_the_audit_leads_from_two_models_to_evidence_and_a_failed_gate(capsys, monkeypatch):
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")
    for name, levels in {"dark": (90, 112, 113), "light": (114, 115, 140)}.items():
        Path("photos/test", name).mkdir(parents=True)
        for level in levels:
            Image.new("RGB", (6, 6), (level,) * 3).save(f"photos/test/{name}/{level}.png")
    Image.fromarray(np.tri(6, dtype=bool)).save("mask.png")
    Path("my_project.py").write_text("from torch.nn import *\nMyNet = lambda: Sequential(Flatten(), Linear(108, 1))")
    # Normalised, the mean is zero at level 114.5, and a level is 0.017.
    for name, bias in {"old": 0.1, "new": 0.017}.items():
        torch.save({"1.weight": torch.full((1, 108), 1 / 108), "1.bias": torch.tensor([bias])}, f"{name}.pth")
    with pytest.raises(SystemExit, match="3"):
        follow("docs/audit.md", {"certify": "--draws 20 --attack false"})
    printed = capsys.readouterr().out
    assert re.search(r"Clean +66.67% +100.00% +\+33.33 ", printed)
    assert '"worse": false' in printed
    assert "4 of 4 broken images have a PNG" in printed
    norms = [read_report(Path("audit", name)).threat.norm for name in ("l1", "patch", "mask", "union")]
    assert norms == ["l1", "patch", "linf", "union"]
    assert "Proven accuracy" in Path("audit/report.html").read_text()
    assert read_report(Path("audit/distance")).least_change["not_found"] == 0
