"""PNGs are checked as a reader would: opened with PIL, and measured with NumPy."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import robustvit
from robustvit import L1, L2, Linf, Patch, Union
from robustvit.attacks.rounding import eight_bit_examples
from robustvit.errors import InputError
from robustvit.evaluation import measure

MASK = np.arange(64).reshape(8, 8) < 32


def entries(folder):
    return json.loads((folder / "index.json").read_text())["images"]


def opened(folder, entry):
    return np.asarray(Image.open(folder / entry["file"])) / 255


def is_patch(change):
    return all(np.ptp(axis) < 2 for axis in np.nonzero(np.abs(change) > 1e-6))


@pytest.mark.parametrize("shade", [1, 0.97])
@pytest.mark.parametrize(
    ("threat", "allows"),
    [
        (Linf(0.15), lambda change: np.abs(change).max() <= 0.15 + 1e-5),
        (L2(0.6), lambda change: np.linalg.norm(change) <= 0.6 + 1e-5),
        (L1(2), lambda change: np.abs(change).sum() <= 2 + 1e-5),
        (Patch(2), is_patch),
        (Linf(0.3, mask=MASK), lambda change: np.abs(change).max() <= 0.3 + 1e-5 > 1e4 * np.abs(change[4:]).max()),
        (Union(Linf(0.1), Patch(2)), lambda change: np.abs(change).max() <= 0.1 + 1e-5 or is_patch(change)),
    ],
    ids=["linf", "l2", "l1", "patch", "mask", "union"],
)
def test_each_png_lies_within_the_threat_and_fools_the_model(digits, tmp_path, threat, allows, shade):
    model, images, labels = digits[0], shade * digits[1][:30], digits[2][:30]
    report = robustvit.evaluate(model, images, labels, threat=threat, suite="quick", save_adversarial=tmp_path)
    counts, saved = report.saved_adversarial, [each for each in entries(tmp_path) if each["file"]]
    assert counts["saved"] + counts["lost"] == round(30 * (report.clean_accuracy - report.robust_accuracy))
    assert counts["saved"] == len(saved) == len(list(tmp_path.glob("*.png"))) > 4 * counts["lost"]
    assert not counts["from_rounded"] or (shade < 1 and (threat.details or isinstance(threat, Patch)))
    for entry in saved:
        pixels, clean = opened(tmp_path, entry), images[entry["position"], 0].numpy()
        assert allows(pixels - (np.round(clean * 255) / 255 if entry["from_rounded"] else clean))
        answer = model(torch.tensor(pixels).float()[None, None]).argmax().item()
        assert answer == int(entry["prediction"]) != labels[entry["position"]]


def above(level, values):
    """Class 1 if the mean is above this level of 255."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(values, 2, bias=True))
    weight = torch.stack([torch.zeros(values), torch.full((values,), 255 / values)])
    model[1].load_state_dict({"weight": weight, "bias": torch.tensor([level, 0.0])})
    return model


def test_an_example_that_no_8_bit_image_can_match_is_counted(tmp_path):
    # With 2.5 levels, 102 and 101 can go below 99.75, but with whole levels only 101.
    images = torch.tensor([101, 102, 103]).div(255).view(3, 1, 1, 1).expand(3, 3, 2, 2)
    report = robustvit.evaluate(above(99.75, 12), images, [1] * 3, 2.5 / 255, "quick", save_adversarial=tmp_path)
    assert (report.saved_adversarial["saved"], report.saved_adversarial["lost"]) == (1, 1)
    assert [bool(each["file"]) for each in entries(tmp_path)] == [True, False]
    assert (opened(tmp_path, entries(tmp_path)[0]) * 255).round().tolist() == [[[99] * 3] * 2] * 2


def test_a_change_that_rounds_to_nothing_is_gathered_into_fewer_pixels():
    # 0.4 levels on each of 400 values has the length of one level on 64, which lowers the mean by 0.16.
    images, threat = torch.full((1, 1, 20, 20), 100 / 255), L2(8 / 255)
    found, _, _ = eight_bit_examples(above(99.85, 400), images, torch.tensor([1]), images - 0.4 / 255, threat)
    levels = (found * 255).round()
    assert levels.unique().tolist() == [99, 100]
    assert 60 < (levels == 99).sum() <= 64


def test_a_finished_or_resumed_evaluation_gets_its_pngs_and_none_is_replaced(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "CHUNK_IMAGES", 10)
    (model, images, labels), pngs = digits, tmp_path / "pngs"

    def evaluate(out="out", eps=0.2, **more):
        return robustvit.evaluate(model, images[:20], labels[:20], eps, "quick", out=out and tmp_path / out, **more)

    def stamps():
        return {path.name: path.stat().st_mtime_ns for path in pngs.glob("*.png")}

    plain = evaluate()
    later = evaluate(save_adversarial=pngs)
    before, direct = stamps(), evaluate("direct", save_adversarial=tmp_path / "others")
    assert (
        (later.robust_accuracy, later.passes)
        == (direct.robust_accuracy, direct.passes)
        == (plain.robust_accuracy, plain.passes)
    )
    assert sorted(before) == sorted(path.name for path in tmp_path.glob("others/*.png"))
    assert int(min(before)[:6]) < 10 <= int(max(before)[:6])

    with monkeypatch.context() as patch:
        patch.setattr("robustvit.results.store.Store.finish", lambda *_: None)
        evaluate("stopped")
    (pngs / min(before)).unlink()
    assert evaluate("stopped", save_adversarial=pngs).saved_adversarial == later.saved_adversarial
    assert [name for name, stamp in stamps().items() if stamp != before[name]] == [min(before)]

    for changes in ({"out": "wider", "eps": 0.3}, {"out": None}):
        with pytest.raises(InputError, match="examples of another evaluation"):
            evaluate(**changes, save_adversarial=pngs)
    with pytest.raises(InputError, match="new or empty folder"):
        evaluate(save_adversarial=tmp_path)
    with pytest.raises(InputError, match="2 channels"):
        robustvit.evaluate(above(99, 2), torch.rand(2, 2, 1, 1), [0, 1], save_adversarial=tmp_path / "two")


def test_a_random_model_is_fooled_on_most_draws(digits, wrap, tmp_path):
    noisy = wrap(digits[0], lambda model, images: model(images + 0.02 * torch.randn_like(images)))
    robustvit.evaluate(noisy, digits[1][:10], digits[2][:10], 0.25, "quick", save_adversarial=tmp_path)
    saved = [each for each in entries(tmp_path) if each["file"]]
    assert len(saved) >= 5
    for entry in saved:
        copies = torch.tensor(opened(tmp_path, entry)).float().expand(200, 1, 8, 8)
        assert (noisy(copies).argmax(1) != int(entry["label"])).float().mean() > 0.5
