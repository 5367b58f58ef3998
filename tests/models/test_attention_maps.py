import pytest
import torch
from torch.nn import functional as F

from robustvit.models import attention
from robustvit.models.attention_maps import attention_map, has_attention_map
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from tests import tiny


def timms_own_weights(model, images):
    """What timm's unfused layers pass to their dropout, averaged over heads."""
    weights = []
    for layer in attention.attention_layers(model):
        layer.fused_attn = False
        layer.attn_drop.register_forward_hook(lambda _, __, output: weights.append(output.detach().mean(1)))
    model(images)
    return list(weights)


def assert_same_map(model, images, grid):
    expected = F.interpolate(grid[:, None], images.shape[-2:], mode="bilinear")[:, 0]
    torch.testing.assert_close(attention_map(model, images), expected / expected.amax((1, 2), keepdim=True))


def test_vit_gets_attention_rollout():
    model, images = tiny.classifier("vit"), tiny.batch()[0]
    first, second = ((weights + torch.eye(17)) / 2 for weights in timms_own_weights(model, images))
    assert_same_map(model, images, (second @ first)[:, 0, 1:].view(-1, 4, 4))


def test_swin_gets_what_each_position_receives_in_a_shifted_window():
    model, images = tiny.classifier("swin"), tiny.batch()[0]
    received = timms_own_weights(model, images)[-1].mean(1)
    block = model.backbone.layers[-1].blocks[-1]
    # timm's block puts whatever its attention returns back on the grid.
    block.attn.register_forward_hook(lambda _, args, output: received[..., None].expand_as(output))
    assert_same_map(model, images, block._attn(torch.zeros(4, 4, 4, 24))[..., 0])


def test_mobilevit_gets_what_each_position_receives():
    model = new_classifier(ModelConfig("mobilevit_xxs", dropped_strides=2), ("a", "b"), 32)
    images, grids = tiny.batch(size=32)[0], []
    received = timms_own_weights(model, images)[-1].mean(1)
    block = model.backbone.stages[-1][-1]
    # timm's block folds whatever its last norm returns back into a feature map.
    block.norm.register_forward_hook(lambda _, args, output: received[..., None].expand_as(output))
    block.conv_proj.register_forward_pre_hook(lambda _, args: grids.append(args[0][:, 0]))
    model(images)
    assert_same_map(model, images, grids[0])


@pytest.mark.parametrize(("family", "expected"), [("vit", True), ("cnn", False)])
def test_only_transformers_have_a_map(family, expected):
    assert has_attention_map(tiny.classifier(family)) == expected
