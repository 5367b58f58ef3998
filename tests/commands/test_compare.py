import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import robustvit
from robustvit import L2, Linf, Union
from robustvit.commands import main

GREYS = torch.arange(100, 160).div(255).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
RELEASED = Path(__file__).parents[1] / "releases/aa533b8/runs/digits/finished"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(out, level, images=GREYS, threat=Linf(4 / 255), suite="quick"):  # noqa: B008
    """Every image is of class 1, which the model gives to greys above `level`."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1))
    nn.init.constant_(model[1].weight, 255 / 4), nn.init.constant_(model[1].bias, -level)
    robustvit.evaluate(model, images, [1] * len(images), threat=threat, suite=suite, out=out)


def compare(capsys, *words):
    main(["compare", *map(str, words)])
    return capsys.readouterr().out


def test_the_difference_and_the_images_that_changed_sides_are_those_of_the_closed_form(capsys):
    evaluate("old", 119.5), evaluate("new", 107.5, suite="adaptive")
    printed = compare(capsys, "old", "new", "--all")
    assert re.search(r"Clean +66.67% +86.67% +\+20.00 +\+\S+ to \+\S+ +12 +0 +second is better", printed)
    assert re.search(r"Robust +60.00% +80.00% +\+20.00 ", printed)
    assert re.findall(r"^(\d+) +1 +second", printed, re.MULTILINE) == [*map(str, [*range(8, 20), *range(12, 24)])]
    assert re.search(r"The suites differ: quick \(version \d\) and adaptive", printed)
    backwards = compare(capsys, "new/report.json", "old")
    assert all(words in backwards for words in ("-20.00", "first is better", "10 shown"))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"images": GREYS[:50]}, "different images (60 and 50 of them)"),
        ({"images": GREYS.index_fill(0, torch.tensor(30), 0)}, "the same names, but other pixels"),
        ({"threat": L2(4 / 255)}, "different threats (L-inf 4/255 at 2 px, and L2 4/255 at 2 px)"),
    ],
)
def test_what_cannot_be_paired_is_refused_with_the_cause(capsys, changes, expected):
    evaluate("old", 119.5), evaluate("new", 119.5, **changes)
    with pytest.raises(SystemExit, match="2"):
        compare(capsys, "old", "new")
    refusal = capsys.readouterr().err
    assert expected in refusal
    assert refusal.count("different") == 1


def test_the_order_of_a_unions_members_is_no_difference(capsys):
    evaluate("old", 119.5, threat=Union(Linf(0.01), L2(0.1))), evaluate("new", 118.5, threat=Union(L2(0.1), Linf(0.01)))
    assert compare(capsys, "old", "new").count("not clear") == 2


def test_a_released_result_is_paired_with_a_later_one_and_a_run_is_no_result(capsys):
    later = Path(shutil.copytree(RELEASED, "later"), "report.json")
    stored = json.loads(later.read_text())
    stored["source"] |= {"sample_sha256": stored["source"]["images_sha256"], "images_sha256": "of every pixel"}
    later.write_text(json.dumps(stored))
    assert re.search(r"Robust +35.00% +35.00% +\+0.00 +-\d\d\.\d\d to \+\d\d", compare(capsys, RELEASED, "later"))
    for folder, cure in {RELEASED.parent: f"such as {RELEASED}", RELEASED.with_name("half-done"): "unfinished"}.items():
        with pytest.raises(SystemExit, match="2"):
            compare(capsys, folder, "later")
        assert cure in capsys.readouterr().err


def test_the_gate_fails_on_a_clear_loss_alone_and_gives_its_figures_as_json(capsys):
    evaluate("old", 107.5), evaluate("near", 108.5), evaluate("new", 119.5)
    assert "first is better" in compare(capsys, "old", "new")
    assert "not clear" in compare(capsys, "old", "near", "--fail_if_worse")
    assert "second is better" in compare(capsys, "new", "old", "--fail_if_worse")
    with pytest.raises(SystemExit, match="3"):
        compare(capsys, "old", "new", "--fail_if_worse", "--json")
    printed = capsys.readouterr()
    robust = json.loads(printed.out)["robust"]
    assert (robust["first"], robust["second"], robust["difference"]) == pytest.approx((0.8, 0.6, -0.2))
    assert (robust["worse"], robust["gained"], robust["lost"]) == (True, [], [*map(str, range(12, 24))])
    assert "robust accuracy fell by 20.00 points" in printed.err


def test_the_gate_takes_no_weaker_attack_and_no_limited_attacker(capsys):
    evaluate("old", 119.5, suite="adaptive"), evaluate("quick", 119.5)
    threat = Linf(4 / 255)
    robustvit.evaluate(
        lambda x: x.mean((1, 2, 3)) > 0.47, GREYS, [1] * 60, threat=threat, access="labels", max_queries=10, out="asked"
    )
    for words, cause in {"quick --fail_if_worse": "The suites differ", "asked": "different attackers"}.items():
        with pytest.raises(SystemExit, match="2"):
            compare(capsys, "old", *words.split())
        assert cause in capsys.readouterr().err


def test_the_gate_fails_a_model_that_hides_its_gradients(capsys):
    class Sealed(nn.Module):
        def forward(self, images):
            return torch.from_numpy(images.detach().numpy().mean((1, 2, 3)) > 0.47).long()

    evaluate("old", 119.5)
    robustvit.evaluate(Sealed(), GREYS, [1] * 60, threat=Linf(4 / 255), suite="quick", out="new")
    with pytest.raises(SystemExit, match="3"):
        compare(capsys, "old", "new", "--fail_if_worse")
    assert "inconclusive" in capsys.readouterr().err
