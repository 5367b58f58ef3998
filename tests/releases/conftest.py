import shutil
import sys
from pathlib import Path

import pytest

# Looking for doctests in a specimen would import it, and leave bytecode among the frozen files.
collect_ignore = ["7a0e333"]


@pytest.fixture(autouse=True)
def _default_project(monkeypatch):
    monkeypatch.delenv("WANDB_PROJECT", raising=False)


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """Works in a copy of the release's folder, and gives the original."""
    original = Path(__file__).with_name(release)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield original
    sys.modules.pop("my_code", None)
