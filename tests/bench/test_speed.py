"""The benchmarks' bookkeeping. How fast anything is belongs to the benchmarks themselves."""

import json
import os
import sys
from functools import partial

import numpy as np
import pytest

from robustvit.bench.baseline import torchvision_loader
from robustvit.bench.timing import Repetitions, time_interleaved
from robustvit.bench.workloads import Training
from robustvit.commands import main
from robustvit.data.images import ArrayImages
from robustvit.errors import InputError
from tests.bench.scripted import refuse, scripted_timings, sign_each_step


@pytest.mark.slow
def test_loops_warm_up_and_then_strictly_alternate(tmp_path):
    loops = {letter: partial(sign_each_step, path=tmp_path / "log", letter=letter) for letter in "ab"}
    (timings,) = time_interleaved([loops], Repetitions(rounds=3, steps=2, warmup=1))
    order = (tmp_path / "log").read_text()
    assert (sorted(order[:2]), order[2:]) == (["a", "b"], "aabb" * 3)
    assert [len(timing.seconds) for timing in timings.values()] == [3, 3]


@pytest.mark.slow
def test_a_loops_refusal_reaches_the_user():
    with pytest.raises(InputError, match="no such data"):
        time_interleaved([{"a": refuse}], Repetitions(1, 1, 1))


@pytest.mark.slow
def test_the_baselines_workers_are_no_forks_of_a_process_with_threads(monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    images = ArrayImages.of(np.zeros((3, 32, 32, 3), np.uint8), [0, 1, 2])
    assert [labels.tolist() for _, labels in torchvision_loader(images, 2, 8, False, 1)] == [[0, 1], [2]]


SMALL = ["--batch_size=2", "--compile=false"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["train", "--models=[pocket_vit]", *SMALL], {"train pocket_vit pgd", "train pocket_vit trades"}),
        (["perturb", "--models=[pocket_vit]", *SMALL], {"perturb pocket_vit"}),
        (["reit", "--model=pocket_vit", *SMALL], {"reit pocket_vit training", "reit pocket_vit inference"}),
        (["loader", "--images=5", "--pgd=false"], {"loader train torch", "loader test torch"}),
    ],
    ids=["train", "perturb", "reit", "loader"],
)
def test_each_benchmark_runs_both_sides_and_writes_their_ratio(monkeypatch, tmp_path, arguments, names):
    monkeypatch.setattr("robustvit.bench.timing.time_interleaved", scripted_timings)
    main(["bench", *arguments, "--rounds=1", f"--out={tmp_path}"])
    cases = json.loads((tmp_path / "bench.json").read_text())
    assert names <= {case["name"] for case in cases}
    assert all(case["ratio"] == 3 and case["versions"]["torch"] and case["hardware"]["threads"] for case in cases)
    with pytest.raises(SystemExit):
        main(["bench", *arguments, f"--out={tmp_path}"])


@pytest.mark.parametrize("name", ["train", "perturb", "loader"])
def test_without_torchattacks_the_baseline_is_refused_before_any_timing(monkeypatch, tmp_path, capsys, name):
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    monkeypatch.setattr("robustvit.bench.timing.time_interleaved", lambda *_, **__: pytest.fail("timed"))
    with pytest.raises(SystemExit, match="2"):
        main(["bench", name, f"--out={tmp_path}"])
    assert "[papers]" in capsys.readouterr().err


def test_operations_are_counted_as_by_hand():
    tokens, width = 17, 64
    block = 2 * tokens * (3 + 1 + 2 + 2) * width**2 + 4 * tokens**2 * width
    forward = 2 * 16 * 192 * width + 3 * block + 2 * width * 10
    assert Training.of("pocket_vit", "pgd", ".").flops_per_image() == 23 * forward
