"""Attackers who can only ask the model."""

import numpy as np
import pytest
import torch
from PIL import Image
from pyautoattack.square import SquareAttack
from torch import nn

import robustvit
from robustvit import L2, InputError, Patch
from robustvit.results.store import read_report, read_rows

EPS = 20 / 255
NAMES = [f"digit {digit}" for digit in range(10)]


class Recorded:
    """A function that keeps all that it is sent."""

    def __init__(self, reply):
        self.reply, self.sent = reply, []

    def __call__(self, images):
        self.sent.append(images.clone())
        return self.reply(images)

    @property
    def count(self):
        return sum(map(len, self.sent))


@pytest.fixture(scope="module")
def linear():
    """With each image's margin, and how far eps of L-inf and of L2 can move it."""
    torch.manual_seed(0)
    layer, images = nn.Linear(48, 1).requires_grad_(False), torch.randint(60, 196, (40, 3, 4, 4)) / 255
    layer.bias.data = -layer.weight.sum(1) / 2
    model = nn.Sequential(nn.Flatten(), layer)
    return model, images, (model(images)[:, 0] > 0).long(), model(images)[:, 0].abs(), layer.weight


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_a_linear_model_keeps_its_closed_form(linear, access):
    model, images, labels, margins, weight = linear
    predict = model if access == "scores" else lambda images: model(images)[:, 0] > 0
    report = robustvit.evaluate(lambda x: predict(x), images, labels, 6 / 255, access=access, max_queries=1000)
    assert 0.2 < report.robust_accuracy == (margins > 6 / 255 * weight.abs().sum()).double().mean()


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_under_l2_it_comes_near_to_the_closed_form(linear, access):
    model, images, labels, margins, weight = linear
    report = robustvit.evaluate(model, images, labels, threat=L2(0.15), access=access, max_queries=400)
    standing = [(margins > share * 0.15 * weight.norm()).double().mean() for share in (1, 0.7)]
    assert standing[0] <= report.robust_accuracy <= standing[1] < 0.8


def test_scores_leave_no_more_standing_than_the_reference_square(digits):
    model, images, labels = digits
    square = SquareAttack(model, n_queries=200, eps=30 / 255, seed=0, device="cpu").perturb(images, labels)
    report = robustvit.evaluate(model, images, labels, 30 / 255, access="scores", max_queries=200)
    assert report.robust_accuracy <= (model(square).argmax(1) == labels).double().mean() < report.clean_accuracy - 0.1


@pytest.mark.parametrize("access", ["scores", "labels"])
@pytest.mark.parametrize("options", [{}, {"target": 3}, {"surrogate": True}, {"threat": L2(0.3)}])
@pytest.mark.parametrize("cap", [10, 40])
def test_the_cap_holds_for_each_image_and_only_8_bit_pixels_are_sent(plain, access, options, cap, tmp_path):
    model, images, labels = plain
    options = {"surrogate": model} if "surrogate" in options else options
    predict = Recorded(model)
    kept = {"out": tmp_path / "out", "save_adversarial": tmp_path / "pngs", "access": access, "max_queries": cap}
    # One image alone bears all of the model's examination.
    report = robustvit.evaluate(predict, images[:1] * 0.999, labels[:1], **options, **kept)
    assert report.queries == predict.count <= cap
    sent = torch.cat(predict.sent) * 255
    assert (sent - sent.round()).abs().max() < 1e-4


def test_the_most_is_told_before_the_first_query(plain, caplog):
    model, images, labels = plain

    def predict(batch):
        assert "at most 1,200 images: 20 for each of 60" in caplog.text
        return model(batch)

    assert robustvit.evaluate(predict, images, labels, access="scores", max_queries=20).queries <= 1200


def test_the_report_gives_accuracy_against_queries_and_examples_that_were_sent(plain, tmp_path):
    model, images, labels = plain
    predict, folders = Recorded(lambda x: model(x).argmax(1)), {"out": tmp_path, "save_adversarial": tmp_path / "pngs"}
    report = robustvit.evaluate(predict, images, labels, 30 / 255, access="labels", max_queries=150, **folders)
    curve = list(report.query_curve.values())
    assert list(report.query_curve) == [1, 3, 10, 30, 100, 150]
    assert report.clean_accuracy == curve[0] > curve[-1] == report.robust_accuracy
    assert curve == sorted(curve, reverse=True)
    assert (report.attacker, read_report(tmp_path)) == ("labels only, 150 queries an image", report)

    count, examples = predict.count, report.adversarial
    assert predict.count == count
    assert (examples - images).abs().max() < 30.001 / 255
    assert (model(examples).argmax(1) == labels).tolist() == [row.robust for row in read_rows(tmp_path)]
    pngs = [torch.tensor(np.array(Image.open(file))) / 255 for file in (tmp_path / "pngs").glob("*.png")]
    assert len(pngs) == round(60 * (curve[0] - curve[-1]))
    assert all((examples[:, 0] - png).abs().amax((1, 2)).min() < 1e-6 for png in pngs)


@pytest.mark.parametrize(
    "reply",
    [
        lambda answers: answers.tolist(),
        lambda answers: answers.numpy().astype(np.uint8),
        lambda answers: answers.float()[:, None],
        lambda answers: [NAMES[each] for each in answers],
        lambda answers: np.array([NAMES[each].encode() for each in answers]),
    ],
)
def test_labels_come_in_any_form(plain, reply):
    model, images, labels = plain
    options = {"eps": EPS, "access": "labels", "max_queries": 30}
    expected = robustvit.evaluate(model, images, labels, **options)
    predict = robustvit.wrap(lambda batch: reply(model(batch).argmax(1)), classes=NAMES)
    assert robustvit.evaluate(predict, images, labels, **options).query_curve == expected.query_curve


def test_names_meet_names(plain):
    model, images, labels = plain
    names, predict = [NAMES[label] for label in labels], lambda batch: [NAMES[each] for each in model(batch).argmax(1)]
    report = robustvit.evaluate(predict, images, names, access="labels", max_queries=10)
    assert report.clean_accuracy == (model(images).argmax(1) == labels).double().mean()
    assert list(report.per_class) == NAMES


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("squash", [nn.Identity(), nn.Softmax(1)])
def test_the_top_few_scores_guide_the_search(plain, count, squash):
    model, images, labels = plain

    def top(batch):
        scores, classes = (each.tolist() for each in squash(model(batch)).topk(count))
        return [{NAMES[at]: score for at, score in zip(*row, strict=True)} for row in zip(classes, scores, strict=True)]

    options = {"eps": 30 / 255, "access": "scores", "max_queries": 80}
    whole = robustvit.evaluate(model, images, labels, **options)
    report = robustvit.evaluate(robustvit.wrap(top, classes=NAMES), images, labels, **options)
    assert report.clean_accuracy == whole.clean_accuracy
    assert report.clean_accuracy - report.robust_accuracy > 0.5 * (whole.clean_accuracy - whole.robust_accuracy) > 0.1


def test_a_surrogate_helps_alone_as_a_start_and_with_its_classes_in_another_order(plain, train_mlp, wrap):
    model, images, labels = plain
    other = robustvit.wrap(wrap(train_mlp(seed=1)[0], lambda net, x: net(x).flip(1)), classes=NAMES[::-1])
    named, options = robustvit.wrap(model, classes=NAMES), {"eps": 30 / 255, "max_queries": 40}
    alone = robustvit.evaluate(named, images, labels, access="labels", **options)
    sent = robustvit.evaluate(named, images, labels, access="transfer", surrogate=other, **options)
    both = robustvit.evaluate(named, images, labels, access="labels", surrogate=[other, other], **options)
    assert both.robust_accuracy <= sent.robust_accuracy < alone.robust_accuracy - 0.2
    assert sent.queries < 60 * 10


def test_a_surrogates_examples_count_beside_gradients_that_are_too_weak(plain, tmp_path):
    model, images, labels = plain
    (tmp_path / "weak.yaml").write_text(
        "{format: 1, name: weak, version: 1, attacks: [{name: a, method: pgd, steps: 1}]}"
    )
    report = robustvit.evaluate(model, images, labels, 30 / 255, str(tmp_path / "weak.yaml"), surrogate=model)
    assert report.robust_accuracy == report.attacks["surrogate"] < report.attacks["a"] - 0.2


def test_labels_reach_a_target_from_an_image_of_that_class(plain):
    model, images, labels = plain
    report = robustvit.evaluate(model, images, labels, 60 / 255, access="labels", max_queries=300, target=8)
    assert (model(report.adversarial).argmax(1) != 8).double().mean() == report.robust_accuracy < 0.5


def test_a_killed_job_repeats_at_most_its_chunk_and_counts_no_failed_call(digits, tmp_path):
    model, images, labels = digits
    options = {"eps": EPS, "access": "scores", "max_queries": 30}
    whole = Recorded(model)
    expected = robustvit.evaluate(whole, images, labels, out=tmp_path / "whole", **options)

    def failing(batch):
        if killed.count > 0.9 * whole.count:
            raise ConnectionError("the server is gone")
        return model(batch)

    killed, resumed = Recorded(failing), Recorded(model)
    with pytest.raises(InputError, match="the server is gone"):
        robustvit.evaluate(killed, images, labels, out=tmp_path / "killed", **options)
    assert robustvit.evaluate(resumed, images, labels, out=tmp_path / "killed", **options) == expected
    # The third of three chunks, and the examination.
    assert resumed.count <= 40 * 30


def test_a_folder_refuses_another_function_of_the_same_name_and_another_cap(plain, train_mlp, tmp_path):
    (model, images, labels), other = plain, train_mlp(nn.Tanh(), seed=1)[0]
    options = {"access": "labels", "max_queries": 10, "out": tmp_path}
    robustvit.evaluate(lambda batch: model(batch).argmax(1), images, labels, **options)
    with pytest.raises(InputError, match="differs in outputs"):
        robustvit.evaluate(lambda batch: other(batch).argmax(1), images, labels, **options)
    with pytest.raises(InputError, match="differs in attacker"):
        robustvit.evaluate(lambda batch: model(batch).argmax(1), images, labels, **options | {"max_queries": 11})


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_a_random_service_gets_no_figure(plain, access):
    model, images, labels = plain
    report = robustvit.evaluate(
        lambda batch: model(batch + 0.03 * torch.randn_like(batch)), images, labels, EPS, access=access, max_queries=150
    )
    assert (report.conclusive, report.robust_accuracy, report.query_curve) == (False, None, {})


def test_labels_that_never_change_get_no_figure(plain):
    _, images, _ = plain
    report = robustvit.evaluate(lambda batch: [0] * len(batch), images, [0] * 60, access="labels", max_queries=30)
    assert "to start from" in report.inconclusive[0]


@pytest.mark.parametrize(
    ("reply", "options", "cause"),
    [
        (lambda batch: [0] * (len(batch) + 1), {}, r"shape \(9,\) for 8 images"),
        (lambda batch: [[0.1] * (1 + at) for at in range(len(batch))], {}, "different lengths"),
        (lambda batch: ["unicorn"] * len(batch), {}, "'unicorn', which is none of digit 0"),
        (lambda batch: [12] * len(batch), {}, "labels from 12 to 12"),
        (lambda batch: None, {}, "a NoneType"),
        (lambda batch: torch.full((len(batch), 10), torch.nan), {}, "NaN"),
        (lambda batch: [1] * len(batch), {"access": "scores"}, "give access labels"),
    ],
)
def test_a_bad_reply_is_named(plain, reply, options, cause):
    _, images, labels = plain
    with pytest.raises(InputError, match=cause):
        robustvit.evaluate(robustvit.wrap(reply, classes=NAMES), images, labels, **{"access": "labels"} | options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "with access scores or labels"),
        ({"max_queries": 100}, "give access"),
        ({"access": "gradients"}, "access must be"),
        ({"access": "labels", "max_queries": 5}, "between 10 and"),
        ({"access": "labels", "suite": "autoattack"}, "needs the model's gradients"),
        ({"access": "labels", "threat": Patch(2)}, "linf or l2"),
        ({"access": "scores", "eps": 0.001}, "less than one level"),
        ({"access": "transfer"}, "give a surrogate"),
        ({"access": "scores", "surrogate": print}, "must be a torch.nn.Module"),
    ],
)
def test_a_bad_request_is_refused_before_the_first_query(plain, options, cause):
    model, images, labels = plain
    with pytest.raises(InputError, match=cause):
        robustvit.evaluate(predict := Recorded(model), images, labels, **options)
    assert predict.count == 0


@pytest.mark.parametrize("coarse", [lambda z: (20 * z).sigmoid().round(decimals=2), lambda z: (z > 0).float()])
def test_rounded_scores_hide_nothing_that_labels_show(linear, coarse):
    model, images, labels, margins, weight = linear
    report = robustvit.evaluate(lambda x: coarse(20 * model(x)), images, labels, 6 / 255, access="scores")
    assert report.robust_accuracy == (margins > 6 / 255 * weight.abs().sum()).double().mean()
    patched = robustvit.evaluate(
        lambda x: coarse(20 * model(x)), images, labels, threat=Patch(1), access="scores", max_queries=100
    )
    assert "rounding" in patched.inconclusive[0]


def test_eps_is_measured_from_the_pixels_that_are_sent():
    """Level 128.4 is sent as 128, one level from the boundary's other side."""
    images = torch.full((2, 1, 2, 2), 128.4 / 255)
    report = robustvit.evaluate(lambda x: x.mean((1, 2, 3)) > 127.1 / 255, images, [1, 1], 1 / 255, access="labels")
    assert report.robust_accuracy == 0


def test_an_unnamed_surrogate_in_another_order_than_the_sorted_names_is_refused(plain):
    model, images, labels = plain
    names = NAMES[::-1]
    with pytest.raises(InputError, match=r"as for the surrogate, .* order"):
        robustvit.evaluate(
            lambda x: [names[each] for each in model(x).argmax(1)],
            images,
            [names[each] for each in labels],
            access="transfer",
            surrogate=model,
        )


def test_finished_queries_are_neither_taken_for_a_functions_present_nor_asked_again(plain, tmp_path):
    model, images, labels = plain
    options = {"eps": 0.3, "access": "scores", "max_queries": 40}
    for out, asked, cause in [("a", Recorded(model), "may have changed"), ("b", model, "ask them all again")]:
        robustvit.evaluate(asked, images, labels, out=tmp_path / out, **options)
        with pytest.raises(InputError, match=cause):
            robustvit.evaluate(asked, images, labels, out=tmp_path / out, save_adversarial=tmp_path / "c", **options)


def test_a_cap_that_a_suite_would_not_keep_is_refused(plain):
    with pytest.raises(InputError, match="leave out max_queries"):
        robustvit.evaluate(*plain, suite="corruptions", access="labels", max_queries=20)


def test_features_beside_the_logits_are_passed_over(plain):
    model, images, labels = plain
    both, alone = (
        robustvit.evaluate(each, images, labels, access="scores", max_queries=20)
        for each in (lambda x: (model(x), x.flatten(1)), model)
    )
    assert both.query_curve == alone.query_curve
