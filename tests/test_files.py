import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from robustvit.errors import InputError
from robustvit.files import atomic_folder, atomic_path, exclusive, fresh_folder, write_text
from robustvit.threats.fraction import Fraction


@settings(derandomize=True, database=None)
@given(st.floats(0, 1e6) | st.integers(0, 255).map(lambda level: level / 255))
def test_a_fraction_reads_back_exactly(number):
    assert Fraction(str(Fraction(number))) == number


@pytest.mark.parametrize("text", ["8/0", "eight", "nan", "inf", "8/255/2", "", "0,03"])
def test_text_that_is_no_number_is_refused(text):
    with pytest.raises(InputError, match="not a number"):
        Fraction(text)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_halfway():
        with atomic_path(tmp_path / "file") as scratch:
            scratch.write_text("half")
            raise OSError("disk full")

    write_text(tmp_path / "file", "old")
    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_who_may_read_saved_weights_is_up_to_the_umask(tmp_path, umask, mode):
    weights = {"bias": torch.zeros(1)}
    earlier = os.umask(umask)
    try:
        with atomic_path(tmp_path / "alone") as scratch:
            save_file(weights, scratch)
        with atomic_folder(tmp_path / "folder") as scratch:
            save_file(weights, scratch / "inside")
    finally:
        os.umask(earlier)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*") if path.is_file()}
    assert modes == {"alone": mode, "inside": mode}


def test_fresh_folders_made_in_one_second_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({fresh_folder("run") for _ in range(5)}) == 5


@pytest.mark.parametrize(
    "rerun", [lambda folder: write_text(folder / "other", ""), lambda folder: exclusive(folder, "job")]
)
def test_scratch_that_a_kill_left_goes_with_the_next_write_and_a_living_writers_stays(tmp_path, rerun):
    with atomic_path(tmp_path / "target") as scratch:
        scratch.write_text("under way")
        (tmp_path / ".partial-killed").mkdir()
        (tmp_path / ".partial-killed" / "half").touch()
        rerun(tmp_path)
    assert (tmp_path / "target").read_text() == "under way"
    assert list(tmp_path.glob(".partial-*")) == []
