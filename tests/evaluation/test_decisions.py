"""Thresholds, targets and many labels, against their closed forms on linear models."""

import math
import re

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import robustvit
from robustvit import InputError
from robustvit.commands import main
from robustvit.evaluation.gate import shortfall
from robustvit.reporting.figures import by_key
from robustvit.results.certificate import read_certificate
from robustvit.results.store import read_report, read_rows

EPS = 8 / 255


def linear(outputs, *after):
    """And 8-bit images that lie more than eps inside the box, so that each output can move by eps times its weights."""
    torch.manual_seed(outputs)
    layer, images = nn.Linear(48, outputs), torch.randint(20, 236, (120, 3, 4, 4)) / 255
    layer.weight.data *= 8
    layer.bias.data = -layer.weight.data.sum(1) / 2
    logits = layer(images.flatten(1)).detach()
    return nn.Sequential(nn.Flatten(), layer, *after), images, logits, EPS * layer.weight.data.abs().sum(1)


def share(is_true):
    return pytest.approx(is_true.double().mean().item())


@pytest.mark.parametrize("access", [None, "scores"])
@pytest.mark.parametrize(
    ("after", "threshold", "on_logit"),
    [([], 1.5, 1.5), ([], -0.5, -0.5), ([nn.Sigmoid()], 0.8, math.log(4)), ([nn.Tanh()], 0.5, math.atanh(0.5))],
)
def test_a_threshold_is_where_the_margin_is_measured_from(after, threshold, on_logit, access):
    model, images, logits, reach = linear(1, *after)
    labels, gaps = (logits[:, 0] > 0.3).long(), logits[:, 0] - on_logit
    report = robustvit.evaluate(
        robustvit.wrap(model, threshold=threshold), images, labels, EPS, access=access, max_queries=access and 120
    )
    stands = (2 * labels - 1) * gaps > reach
    assert report.clean_accuracy == share((gaps > 0) == labels)
    assert 0.2 < report.robust_accuracy == share(stands)
    figures = by_key(report)
    assert figures["misses"].value / 100 == share(~stands[labels == 1])
    assert figures["false alarms"].value / 100 == share(~stands[labels == 0])


def test_with_two_classes_the_threshold_is_on_the_seconds_probability():
    model, images, logits, _ = linear(2)
    labels = (logits.softmax(1)[:, 1] > 0.9).long()
    stands = (logits.diff()[:, 0] - math.log(9)).abs() > EPS * model[1].weight.diff(dim=0).abs().sum()
    decided = robustvit.wrap(model, threshold=0.9)
    for form in (decided, decided.as_logits()):
        report = robustvit.evaluate(form, images, labels, EPS)
        assert (report.clean_accuracy, report.robust_accuracy, report.thresholds) == (1, share(stands), [0.9])


def test_a_threshold_that_could_be_meant_for_the_sigmoid_says_how_it_was_read():
    model, images, logits, _ = linear(1)
    report = robustvit.evaluate(robustvit.wrap(model, threshold=0.8), images, (logits > 0.8).long(), EPS, "quick")
    assert report.clean_accuracy == 1
    assert any("log(p / (1 - p))" in each for each in report.assumptions)


def test_a_folder_refuses_another_threshold(tmp_path):
    model, images, logits, _ = linear(1)
    robustvit.evaluate(robustvit.wrap(model, threshold=1), images, (logits > 0).long(), EPS, "quick", out=tmp_path)
    with pytest.raises(InputError, match="another evaluation"):
        robustvit.evaluate(model, images, (logits > 0).long(), EPS, "quick", out=tmp_path)


def best_lead(weight, logits, target):
    """The most by which the target can come to lead all other classes, as a linear programme."""
    others = [label for label in range(len(logits)) if label != target]
    rows = np.hstack([(weight[others] - weight[target]).numpy(), np.ones((len(others), 1))])
    bounds = [(-EPS, EPS)] * weight.shape[1] + [(None, None)]
    return -linprog([0] * weight.shape[1] + [-1], rows, (logits[target] - logits[others]).numpy(), bounds=bounds).fun


@pytest.mark.parametrize("target", [0, "d"])
def test_a_target_must_beat_every_other_class(target, tmp_path):
    model, images, logits, _ = linear(5)
    labels, index = logits.argmax(1), 3 if target == "d" else target
    labels[:10] = (labels[:10] + 1) % 5
    named = robustvit.wrap(model, classes=list("abcde"))
    report = robustvit.evaluate(named, images, labels, EPS, target=target, out=tmp_path / "out")
    scored = labels != index
    leads = torch.tensor([best_lead(model[1].weight.data, each, index) for each in logits[scored]])
    stands = torch.tensor([row.robust == 1 for row in read_rows(tmp_path / "out")])
    is_right = (logits.argmax(1) == labels)[scored]
    # Eps moves a logit by about 1, so this is as near as the steps come to the programme's corner.
    assert leads[stands].max() < 1e-3
    assert leads[~stands].min() > 0
    assert 0.3 < report.robust_accuracy < 0.9
    assert (report.clean_accuracy, report.right_and_standing) == (share(is_right), share(is_right & stands))
    assert report.positions.tolist() == scored.nonzero()[:, 0].tolist()
    assert torch.equal(model(report.adversarial).argmax(1) == index, ~stands)
    assert read_report(tmp_path / "out") == report
    assert report.attacker == f"towards {'abcde'[index]}"


def test_a_model_that_never_gives_the_target_passes_no_gate():
    model, images, logits, _ = linear(3)
    labels = logits.argmax(1)
    model[1].bias.data[0] += 100
    report = robustvit.evaluate(model, images, labels, EPS, "quick", target=2)
    assert report.robust_accuracy == 1
    assert "majority" in shortfall(report, 0.5)


@pytest.mark.parametrize(
    ("after", "threshold", "on_logits"),
    [([], None, 0), ([nn.Sigmoid()], None, 0), ([nn.Sigmoid()], [0.2, 0.5, 0.8], [-math.log(4), 0, math.log(4)])],
)
def test_an_image_stands_if_no_label_that_was_right_can_be_flipped(after, threshold, on_logits, tmp_path):
    model, images, logits, reach = linear(3, *after)
    gaps = logits - torch.tensor(on_logits)
    truth = (gaps > 0) ^ (torch.rand(gaps.shape) < 0.1)
    is_right, holds = (gaps > 0) == truth, gaps.abs() > reach
    decided = robustvit.wrap(model, classes=list("abc"), threshold=threshold)
    report = robustvit.evaluate(decided, images, truth.float(), EPS, out=tmp_path)
    assert report.clean_accuracy == share(is_right.all(1))
    assert 0.1 < report.robust_accuracy == share((holds | ~is_right).all(1))
    assert report.right_and_standing == share((holds & is_right).all(1))
    for label, name in enumerate("abc"):
        own, flipped = report.per_class[name], is_right[:, label] & ~holds[:, label]
        assert own["clean_accuracy"] == share(is_right[:, label])
        assert own["robust_accuracy"] == share(is_right[:, label] & holds[:, label])
        assert own["broken_into"]["misses"] == (flipped & truth[:, label]).sum()
    assert read_report(tmp_path) == report


def test_a_dataset_gives_many_labels_by_name():
    model, images, logits, _ = linear(3)

    class Tagged(torch.utils.data.Dataset):
        classes = ("c", "a", "b")

        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return images[index], (logits[index, [2, 0, 1]] > 0).float()

    by_name = robustvit.evaluate(robustvit.wrap(model, classes=list("abc")), Tagged(), eps=EPS, suite="quick")
    by_order = robustvit.evaluate(model, images, logits > 0, EPS, "quick")
    assert by_name.clean_accuracy == 1
    assert by_name.per_class["c"] == by_order.per_class[2]


@pytest.mark.parametrize(
    ("outputs", "after", "wrapping", "labels", "options", "cause"),
    [
        (3, [], {"threshold": 0.5}, "classes", {}, "has 3 classes"),
        (1, [nn.Sigmoid()], {"threshold": 80}, "classes", {}, "between 0 and 1"),
        (1, [], {"threshold": "high"}, "classes", {}, "must be a number"),
        (3, [], {"threshold": [0, 1]}, "many", {}, "2 thresholds"),
        (3, [nn.Softmax(1)], {}, "many", {}, "softmax"),
        (3, [], {}, "one-hot", {}, "take their argmax"),
        (3, [], {}, "many", {"target": 1}, "no target"),
        (3, [], {}, "many", {"access": "scores"}, "one label's score"),
        (3, [], {}, "many", {"suite": "distance"}, "one eps"),
        (3, [], {}, "classes", {"target": 3}, "not among"),
        (3, [], {"classes": ["a", "b", "c"]}, "classes", {"target": "hat"}, "'hat' is not among"),
    ],
)
def test_what_has_no_meaning_is_refused(outputs, after, wrapping, labels, options, cause):
    model, images, logits, _ = linear(outputs, *after)
    given = {"classes": logits.argmax(1), "many": logits > 0, "one-hot": logits == logits.amax(1, keepdim=True)}
    with pytest.raises(InputError, match=cause):
        robustvit.evaluate(robustvit.wrap(model, **wrapping), images, given[labels], EPS, **options)


def test_a_certificate_records_its_threshold_and_its_folder_refuses_another(tmp_path):
    model, images, logits, _ = linear(1)
    options = {"sigma": 0.1, "draws": 10, "attack": False, "out": tmp_path}
    robustvit.certify(robustvit.wrap(model, threshold=0.5), images[:2], logits[:2, 0].gt(0).long(), **options)
    assert read_certificate(tmp_path).thresholds == [0.5]
    with pytest.raises(InputError, match="differs in thresholds"):
        robustvit.certify(robustvit.wrap(model, threshold=3), images[:2], logits[:2, 0].gt(0).long(), **options)


def test_a_threshold_is_not_carried_through_a_layer_that_may_change_its_scale():
    model, images, logits, _ = linear(1)
    outer = nn.Sequential(robustvit.wrap(model, threshold=0.9), nn.Sigmoid())
    with pytest.raises(InputError, match="holds a model with a threshold"):
        robustvit.evaluate(outer, images, logits[:, 0].gt(0).long())


@pytest.mark.slow
def test_loading_a_run_keeps_the_threshold_of_the_model_that_takes_it(tmp_path):
    model, images, logits, _ = linear(1)
    robustvit.fit(model, (images, logits[:, 0].gt(0).long()), trainer={"max_steps": 1}, out=tmp_path)
    assert robustvit.load(tmp_path, model=robustvit.wrap(linear(1)[0], threshold=2)).card.thresholds == (2,)


@pytest.mark.slow
def test_the_page_does_not_rank_a_model_first_for_never_giving_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr("robustvit.results.pictures._save", lambda *_: None)
    model, images, logits, _ = linear(3)
    constant = linear(3)[0]
    constant[1].bias.data[0] = 1000
    for name, each in {"sound": model, "constant": constant}.items():
        robustvit.evaluate(each, images, logits.argmax(1), 1 / 255, target=2, out=tmp_path / name)
    main(["report", str(tmp_path)])
    assert re.search(r"is best\..*On clean images they have 100\.0% and 60\.0%", (tmp_path / "report.html").read_text())
