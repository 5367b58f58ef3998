"""The self-check and the on-device test, with the graph itself standing in for a file."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchattacks

from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.export.check import check
from robustvit.export.formats import Exported
from robustvit.export.graph import Graph
from robustvit.export.on_device import on_device_test, top_three_overlap
from robustvit.export.sample import EightBitAttack, Sample, read_for
from robustvit.models.card import ModelCard
from robustvit.models.reit import add_reit
from robustvit.models.spec import ModelSpec
from robustvit.threats import named_threat
from tests.export.runs import model_of, save_photos

EPS = 24 / 255


def sample_for(cards, data, count=None, threat=None, device="cpu"):
    runs = [SimpleNamespace(card=card, spec=ModelSpec("any", card)) for card in cards]
    return Sample.of_runs(runs, data, count, threat, torch.device(device))


def digits(count=40, norm="linf", eps=EPS, device="cpu", names="0123456789"):
    card = ModelCard().with_classes(names, len(names), "file")
    return sample_for([card], DataSpec("digits"), count, named_threat(norm, eps, resolution=8), device)


def as_file(model, spoil=lambda answer: answer):
    graph = Graph(model)
    return Exported(graph, b"file", lambda inputs: spoil(graph(**inputs)))


def test_the_check_scores_each_form_on_the_same_images(digit_model):
    sample, backwards = digits(), as_file(digit_model, lambda answer: {"logits": -answer["logits"]})
    figures = check({"fp32": as_file(digit_model), "int8": backwards}, sample)
    correct = (digit_model(sample.images.read(range(40), 8)).argmax(1).numpy() == sample.images.labels).sum()
    assert figures["fp32"].correct == figures["checkpoint"].correct == correct > 28
    assert figures["int8"].correct == 0
    assert figures["fp32"].gap < 1e-5 < 1 < figures["int8"].gap


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_the_check_refuses_wrong_logits(digit_model, error):
    with pytest.raises(InputError, match="its logits are off"):
        check({"fp32": as_file(digit_model, lambda answer: {"logits": answer["logits"] + error})}, digits(2))


def test_the_check_refuses_a_file_that_is_wrong_on_attacked_images_alone(digit_model):
    sample, graph = digits(2), Graph(digit_model)
    clean = read_for(digit_model, sample.images)
    blind = Exported(graph, b"", lambda inputs: graph(clean[: len(inputs["images"])]))
    with pytest.raises(InputError, match="its logits are off"):
        check({"fp32": blind}, sample)


def test_the_check_refuses_a_file_that_ignores_its_noise(digit_model):
    graph = Graph(add_reit(copy.deepcopy(digit_model)))
    frozen = Exported(graph, b"", lambda inputs: graph(inputs["images"], torch.ones_like(inputs["noise"])))
    with pytest.raises(InputError, match="tokens differ"):
        check({"fp32": frozen}, digits(2))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 8 / 255), ("linf", 0.1), ("l2", 0.5)])
@pytest.mark.parametrize("steps", [1, 5])
def test_attacked_images_are_8_bit_and_use_their_budget_but_no_more(digit_model, norm, eps, steps, device):
    sample = digits(8, norm, eps, device)
    images, labels = read_for(digit_model, sample.images), torch.from_numpy(sample.images.labels)
    attacked = EightBitAttack(digit_model, sample)(images, labels, steps)
    assert torch.equal(attacked, attacked.mul(255).round().clamp(0, 255) / 255)
    assert 0.7 * eps < named_threat(norm, eps).measure(attacked - images).max() <= eps + 1e-6


def test_the_on_device_test_follows_the_paper_for_two_unlike_models(digit_model):
    other = copy.deepcopy(digit_model)
    for weight in other.parameters():
        weight.add_(0.03 * torch.randn_like(weight))
    models, sample = [digit_model, other], digits()
    test = on_device_test([as_file(model) for model in models], sample, examples=20)

    images, labels = sample.images.read(range(40), 8), torch.from_numpy(sample.images.labels)
    right = [model(images).argmax(1) == labels for model in models]
    images, labels = images[right[0] & right[1]], labels[right[0] & right[1]]
    assert 20 < test.kept == len(labels) < right[0].sum()
    assert [example.label for example in test.examples] == labels[:20].tolist()
    for index, model in enumerate(models):
        attacked = torchattacks.FGSM(model, EPS)(images, labels)
        torch.testing.assert_close(torch.stack([each.versions["FGSM"][index] for each in test.examples]), attacked[:20])
        before, after = (model(batch).argsort(descending=True)[:, :3].tolist() for batch in (images, attacked))
        overlap = np.mean([len(set(first) & set(second)) / 3 for first, second in zip(before, after, strict=True)])
        assert test.overlap["FGSM"][index] == pytest.approx(overlap)
        assert test.accuracy["FGSM"][index] == pytest.approx(np.mean(np.array(after)[:, 0] == labels.numpy()))
        assert test.accuracy["PGD-5"][index] < 0.8


def test_no_score_is_given_when_no_image_is_kept(digit_model):
    test = on_device_test([as_file(digit_model, lambda answer: {"logits": -answer["logits"]})], digits(4), 4)
    assert (test.kept, test.accuracy, test.examples) == (0, {}, [])


def test_two_classes_always_overlap():
    assert top_three_overlap(torch.tensor([0.0, 1]), torch.tensor([1.0, 0])) == 1


def test_classes_are_matched_by_name():
    assert digits(names="9876543210").images.labels.tolist() == (9 - digits().images.labels).tolist()
    with pytest.raises(InputError, match="class 9 is not among the model's"):
        digits(names="012345678")


def test_no_image_is_scored_that_either_model_has_seen(tmp_path):
    root = str(save_photos(tmp_path / "pets", count=25))
    first, second = (DataSpec("folder", root, size=16, split_seed=seed) for seed in (0, 1))
    cards = [model_of(data).card for data in (first, second)]
    own = [set(sample_for([card], second).images.ids) for card in cards]
    assert set(sample_for(cards, second).images.ids) == own[0] & own[1] < own[1]
