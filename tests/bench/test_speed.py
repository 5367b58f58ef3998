"""The benchmarks' bookkeeping. How fast anything is belongs to the benchmarks themselves."""

import json
from functools import partial

import pytest

from robustvit.bench import loader, reit, train, turns
from robustvit.bench.turns import Plan, Timing, race
from robustvit.bench.workload import Workload
from robustvit.commands import main
from robustvit.specs.errors import InputError


def sign_each_step(clock, path, letter):
    for _ in range(clock.plan.total_steps):
        with path.open("a") as file:
            file.write(letter)
        clock.tick()


def test_contestants_warm_up_and_then_strictly_take_turns(tmp_path):
    heat = {letter: partial(sign_each_step, path=tmp_path / "log", letter=letter) for letter in "ab"}
    (timings,) = race([heat], Plan(rounds=3, steps=2, warmup=1))
    order = (tmp_path / "log").read_text()
    assert (sorted(order[:2]), order[2:]) == (["a", "b"], "aabb" * 3)
    assert [len(timing.seconds) for timing in timings.values()] == [3, 3]


def refuse(clock):
    raise InputError("no such data")


def test_a_contestants_refusal_reaches_the_user():
    with pytest.raises(InputError, match="no such data"):
        race([{"a": refuse}], Plan(1, 1, 1))


@pytest.fixture
def scripted_race(monkeypatch):
    """Runs every contestant for real, in this process, and reports that ours took 1 s a step and others 3 s."""

    class CountingClock:
        def __init__(self, plan):
            self.plan, self.ticks = plan, 0

        def tick(self):
            self.ticks += 1

    def run_each(heats, plan, jobs=1):
        for contestant in (contestant for heat in heats for contestant in heat.values()):
            contestant(clock := CountingClock(plan))
            assert clock.ticks == plan.total_steps
        return [{name: Timing([1.0 if name in ("ours", "torch", "dali") else 3.0]) for name in heat} for heat in heats]

    for module in (turns, train, reit, loader):
        monkeypatch.setattr(module, "race", run_each)


SMALL = ["--batch_size=2", "--compile=false"]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["train", "--models=[pocket_vit]", *SMALL], {"train pocket_vit pgd", "train pocket_vit trades"}),
        (["reit", "--model=pocket_vit", *SMALL], {"reit pocket_vit training", "reit pocket_vit inference"}),
        (["loader", "--images=5", "--pgd=false"], {"loader train torch", "loader test torch"}),
    ],
    ids=["train", "reit", "loader"],
)
def test_each_benchmark_runs_both_sides_and_writes_their_ratio(scripted_race, tmp_path, arguments, names):
    main(["bench", *arguments, "--rounds=1", f"--out={tmp_path}"])
    cases = json.loads((tmp_path / "bench.json").read_text())
    assert names <= {case["name"] for case in cases}
    assert all(case["ratio"] == 3 and case["versions"]["torch"] and case["hardware"]["threads"] for case in cases)
    with pytest.raises(SystemExit):
        main(["bench", *arguments, f"--out={tmp_path}"])


def test_operations_are_counted_as_by_hand():
    tokens, width = 17, 64
    block = 2 * tokens * (3 + 1 + 2 + 2) * width**2 + 4 * tokens**2 * width
    forward = 2 * 16 * 192 * width + 3 * block + 2 * width * 10
    assert Workload("pocket_vit", "pgd", ".", 1).operations_per_image() == 23 * forward
