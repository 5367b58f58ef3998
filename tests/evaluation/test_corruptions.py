"""Suite corruptions on anyone's images."""

import json

import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional as F

import robustvit
from robustvit.attacks.spatial import posed, worst_pose
from robustvit.commands import main
from robustvit.reporting.corruptions import corruption_rows
from robustvit.reporting.figures import by_key
from robustvit.results.store import read_report

GREYS = torch.arange(20, 220, 5).div(255).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)


class Brighter(nn.Module):
    def __init__(self, level):
        super().__init__()
        self.level = level

    def forward(self, images):
        return 255 * images.mean((1, 2, 3))[:, None] - self.level


def test_errors_are_those_of_the_closed_form_and_no_paper_can_read_them():
    labels = (GREYS[:, 0, 0, 0] > 122 / 255).long()
    report = robustvit.evaluate(Brighter(122), GREYS, labels, suite="corruptions")
    # Each severity adds 25.5 levels, and so carries five more of the 40 greys over the line.
    assert [report.sets[f"brightness/{severity}"]["error"] for severity in (1, 2, 3)] == [0.125, 0.25, 0.375]
    assert report.summary["corruptions"]["contrast"] == report.summary["clean_error"] == 0
    assert report.summary["mean_error"] == pytest.approx(sum(report.summary["corruptions"].values()) / 15)
    assert (report.summary["generated"], report.summary["mce"], len(report.sets)) == (True, None, 77)
    assert 0 < report.summary["rotation_and_shift"] < 0.5
    assert not {"mce", "Tiny-ImageNet-C error", "fog error"} & by_key(report).keys()
    rows = {row[0]: row[1:] for row in corruption_rows(report)[1]}
    assert (rows["brightness"][0], rows["brightness"][-1], rows["contrast"][-1]) == ("87.5%", "at 1", "never")


def test_a_function_and_many_labels_meet_the_same_corruptions(caplog):
    labels, model = (GREYS[:, 0, 0, 0] > 122 / 255).long(), Brighter(122)
    expected = robustvit.evaluate(model, GREYS, labels, suite="corruptions")
    asked = robustvit.evaluate(lambda x: model(x) > 0, GREYS, labels, suite="corruptions", access="labels")
    assert asked.summary == expected.summary
    assert asked.queries <= 40 * 201
    assert "201 for each of 40" in caplog.text
    twice = nn.Sequential(model, nn.Linear(1, 2, bias=False))
    nn.init.ones_(twice[1].weight)
    assert (
        robustvit.evaluate(twice, GREYS, labels[:, None].repeat(1, 2), suite="corruptions").summary == expected.summary
    )


@pytest.mark.slow
def test_a_folder_has_the_grid_which_the_page_shows_on_request_and_the_gate_sees_a_loss(tmp_path, capsys):
    # Both are right on all the clean images, and the second lies nearer to them.
    images, labels = GREYS[6:10].repeat(20, 1, 1, 1), [0] * 80
    for name, level in {"old": 122, "new": 66}.items():
        report = robustvit.evaluate(Brighter(level), images, labels, suite="corruptions", out=tmp_path / name)
    assert read_report(tmp_path / "new") == report
    for flags, pictures in {"": 0, "--own_images": 2}.items():
        main(["report", str(tmp_path), *flags.split()])
        page = (tmp_path / "report.html").read_text()
        assert (page.count("Loses 10 points"), page.count("One image under each corruption")) == (2, pictures)
    capsys.readouterr()
    with pytest.raises(SystemExit, match="3"):
        main(["compare", str(tmp_path / "old"), str(tmp_path / "new"), "--fail_if_worse", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["corrupted"]["second"] == pytest.approx(1 - report.summary["mean_error"])
    assert (found["clean"]["worse"], found["corrupted"]["worse"]) == (False, True)


def test_a_pose_is_torchvisions_rotation_and_shift():
    images = F.gaussian_blur(torch.rand(2, 3, 20, 30), 5)
    theirs = F.affine(images, -25, [3, -2], 1, [0, 0], F.InterpolationMode.BILINEAR)
    assert (posed(images, 25, 0.1, -0.1) - theirs).abs().max() < 1 / 255


@pytest.mark.parametrize("stop_early", [True, False])
def test_the_one_pose_that_fools_a_model_is_found(stop_early):
    images = torch.rand(3, 1, 10, 10)
    fooling = posed(images[1:2], 5, 0, 0.1)

    def model(batch):
        return nn.functional.one_hot((batch == fooling).flatten(1).all(1).long(), 2).float()

    assert model(worst_pose(model, images, torch.zeros(3).long(), stop_early)).argmax(1).tolist() == [0, 1, 0]
