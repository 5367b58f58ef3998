"""`perturb` in a user's own loop."""

import copy
import pickle

import pytest
import torch
from torch import nn

import robustvit
from robustvit import Linf
from robustvit.strategies import PGD, TRADES
from tests import tiny
from tests.manual import blocks


def both_ways(objective, model, images, labels):
    """On the module, and on a function, which can only be called as it is."""
    torch.manual_seed(1)
    tuned = objective.perturb(model, images, labels)
    torch.manual_seed(1)
    return tuned, PGD(threat=objective.threat, steps=objective.steps).perturb(lambda x: model.eval()(x), images, labels)


def agree(tuned, plain):
    return (tuned - plain).abs().lt(1e-6).float().mean() > 0.99


@pytest.mark.parametrize("family", ["vit", "cnn"])
def test_the_copy_follows_the_loops_steps_and_changes(family):
    model, (images, labels) = nn.Sequential(nn.Identity(), tiny.classifier(family).backbone), tiny.batch()
    objective, optimizer = PGD(steps=2), torch.optim.SGD(model.parameters(), 0.1)
    kinds, copies = [type(layer) for layer in model[1].modules()], []
    for change in (nn.Identity(), None, nn.AvgPool2d(3, 1, 1), None):
        model[0] = change or model[0]
        tuned, plain = both_ways(objective, model.train(), images, labels)
        assert agree(tuned, plain)
        copies.append(objective._own_loop._attacker.network)
        optimizer.zero_grad()
        objective.loss(model.train(), images, tuned, labels).backward()
        optimizer.step()
    assert copies[0] is copies[1] is not copies[2] is copies[3]
    assert [type(layer) for layer in model[1].modules()] == kinds
    assert pickle.loads(pickle.dumps(objective))._own_loop is copy.deepcopy(objective)._own_loop is None


def test_a_model_that_no_copy_follows_is_attacked_as_it_is():
    class Pooling(nn.Module):
        def __init__(self):
            super().__init__()
            self.vit = tiny.classifier().backbone

        def forward(self, images):
            return self.vit.head(self.vit.forward_features(images).mean(1))

    assert agree(*both_ways(objective := PGD(steps=2), Pooling(), *tiny.batch()))
    assert objective._own_loop._attacker is None


@pytest.mark.parametrize("form", ["plain", "sigmoid", "threshold", "double", "bf16 autocast"])
def test_one_step_reaches_a_linear_models_optimum_for_many_labels(form):
    layer = nn.Linear(12, 2)
    layer.weight.data = torch.eye(2).repeat_interleave(6, 1) * torch.tensor([1.0, -1.0]).repeat(6)
    model = nn.Sequential(nn.Flatten(), layer, *([nn.Sigmoid()] if form in ("sigmoid", "threshold") else []))
    model = {"threshold": robustvit.wrap(model, threshold=0.8), "double": copy.deepcopy(model).double()}.get(
        form, model
    )
    images, truth = torch.full((2, 3, 2, 2), 0.5), torch.tensor([[1.0, 1.0], [0.0, 1.0]])
    with torch.autocast("cpu", torch.bfloat16, enabled=form == "bf16 autocast"):
        attacked = PGD(threat=Linf(0.1), steps=1, step_size=0.2).perturb(model, images, truth)
    torch.testing.assert_close((attacked - images).flatten(1), 0.1 * (1 - 2 * truth) @ layer.weight.data)


@pytest.mark.slow
def test_a_compiled_attack_is_the_plain_one():
    model, objective = nn.Sequential(nn.Flatten(), nn.Linear(768, 10)), PGD(steps=2).compile()
    for count in (4, 4, 3):
        assert agree(*both_ways(objective, model, *tiny.batch(count)))
    assert objective._own_loop._attacker.compiler.shape == (4, 3, 16, 16)


@pytest.mark.slow
@pytest.mark.parametrize("example", [0, 1], ids=["plain", "transformers"])
def test_the_manuals_loops_train_on_attacked_images(example, tmp_path, monkeypatch):
    from transformers import ViTConfig, ViTForImageClassification

    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    network = ViTForImageClassification(ViTConfig(image_size=16, patch_size=8, **sizes))
    before, trained_on = network.classifier.weight.clone(), []
    network.register_forward_pre_hook(
        lambda module, given, named: trained_on.extend([*given, *named.values()]) if module.training else None,
        with_kwargs=True,
    )
    grey = torch.full((3, 16, 16), 0.5)
    model = robustvit.wrap(network, mean=0.5, std=0.5).train()
    train_set = [{"pixel_values": grey, "labels": 1} if example else (grey, 1)] * 4
    names = {"model": model, "network": network, "train_set": train_set}
    exec(blocks("docs/own-loop.md", "python")[example], names)
    assert not torch.equal(network.classifier.weight, before)
    assert trained_on[-1].abs().max() == pytest.approx(2 * names["attack"].threat.eps, abs=1e-6)
    assert names["attack"]._own_loop._attacker is not None


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu", torch.float16)])
def test_a_loops_mode_and_its_type_of_labels_change_nothing(mode):
    model, (images, labels) = nn.Sequential(nn.Flatten(), nn.Linear(768, 10)), tiny.batch()
    expected, _ = both_ways(PGD(steps=2), model, images, labels)
    with mode():
        for attacked in both_ways(PGD(steps=2), model, images.clone(), labels.int()):
            assert torch.equal(attacked, expected)


def test_an_attack_that_reads_no_labels_takes_the_same_path_without_them():
    model, (images, labels) = tiny.classifier("vit"), tiny.batch()
    torch.manual_seed(1)
    expected = TRADES(steps=2).perturb(model, images, labels)
    torch.manual_seed(1)
    assert torch.equal((objective := TRADES(steps=2)).perturb(nn.DataParallel(model), images, None), expected)
    assert objective._own_loop._attacker is not None
