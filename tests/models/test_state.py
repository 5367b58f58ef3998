import copy

import pytest
import torch
from torch import nn

from robustvit.models import speedups
from robustvit.models.state import eval_mode, preserved
from tests import tiny


def test_whatever_is_done_to_a_preserved_model_is_undone_also_after_an_error():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU())
    before, layers, weight = copy.deepcopy(model.state_dict()), list(model), model[0].weight

    def abuse():
        with preserved(model), eval_mode(model):
            model.train()(torch.rand(4, 2)).sum().backward()
            torch.optim.SGD(model.parameters(), lr=1).step()
            model.half().requires_grad_(False)[2] = nn.GELU()
            raise KeyError

    model[1].eval()
    with pytest.raises(KeyError):
        abuse()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (list(model), [layer.training for layer in model]) == (layers, [True, False, True])
    assert (model[0].weight is weight, weight.requires_grad, weight.grad) == (True, True, None)


def test_training_keeps_its_new_weights_and_nothing_else():
    model = tiny.classifier("vit")
    kinds, weight = [type(layer) for layer in model.modules()], model.backbone.patch_embed.proj.weight
    with preserved(model, keep_weights=True), torch.no_grad():
        speedups.skip_unread_tokens(model.backbone)
        model.to(memory_format=torch.channels_last).requires_grad_(False)
        weight.fill_(1)
    assert [type(layer) for layer in model.modules()] == kinds
    assert (weight.is_contiguous(), weight.requires_grad, weight.min()) == (True, True, 1)


def test_a_lazy_layer_keeps_the_weights_that_its_first_call_made():
    model = nn.LazyLinear(3)
    with preserved(model):
        expected = model(torch.ones(2))
    assert torch.equal(model(torch.ones(2)), expected)
