import copy

import pytest
import timm
import torch

from robustvit.models import shortcuts
from robustvit.specs.model import ReitSpec
from tests import tiny


def logits_and_gradients(model, images):
    torch.manual_seed(1)
    logits = model(images.requires_grad_())
    return logits, torch.autograd.grad(logits.square().sum(), [images, *model.parameters()])


@pytest.mark.parametrize("reit", [None, ReitSpec()])
@pytest.mark.parametrize(
    ("family", "shortcut"),
    [
        ("vit", shortcuts.skip_unread_tokens),
        ("vit", shortcuts.multiply_patches),
        ("swin", shortcuts.fuse_attention),
        ("swin", shortcuts.multiply_patches),
    ],
)
def test_a_shortcut_changes_no_logit_and_no_gradient(family, shortcut, reit):
    plain, images = tiny.classifier(family, reit).double(), tiny.batch()[0].double()
    fast = copy.deepcopy(plain)
    shortcut(fast.backbone)
    torch.testing.assert_close(logits_and_gradients(fast, images), logits_and_gradients(plain, images))


@pytest.mark.parametrize(
    ("name", "arguments", "tokens_left"),
    [
        ("deit_tiny_distilled_patch16_224", {}, 2),
        ("vit_tiny_patch16_224", {}, 1),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, 5),
        ("vit_tiny_patch16_224", {"qk_norm": True}, 5),
    ],
)
def test_only_tokens_that_the_head_ignores_are_skipped(name, arguments, tokens_left):
    model, images = timm.create_model(name, img_size=32, depth=1, **arguments).eval(), tiny.batch(size=32)[0]
    expected = model(images)
    shortcuts.skip_unread_tokens(model)
    assert model.forward_features(images).shape[1] == tokens_left
    torch.testing.assert_close(model(images), expected)


def test_a_frozen_twin_follows_the_weights_and_disturbs_nothing():
    model, images = tiny.classifier("mobilevit").train(), tiny.batch()[0].requires_grad_()
    twin = shortcuts.frozen_twin(model)
    model(images).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.001).step()
    model.zero_grad()
    before = copy.deepcopy(model.state_dict())

    twin(images).sum().backward()
    assert all(weight.grad is None for weight in model.parameters())
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(twin(images), model.eval()(images))
