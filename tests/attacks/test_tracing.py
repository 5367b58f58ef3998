"""A trace changes no value, and on an ordinary network gives autograd's gradient."""

import pytest
import torch
from timm.models.swin_transformer import SwinTransformer
from torch import nn
from torchvision.models.vision_transformer import VisionTransformer

from robustvit.attacks.tracing import Trace


def convolutional():
    layers = [
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU6(inplace=True),
        nn.MaxPool2d(2),
        nn.Hardswish(True),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(196, 5))


def fused_attention():
    model = VisionTransformer(16, 4, 1, 2, 8, 16, num_classes=5)
    nn.init.normal_(model.heads.head.weight)
    return model


def shifted_windows():
    return SwinTransformer(16, 2, num_classes=5, embed_dim=8, depths=(2,), num_heads=(1,), window_size=4)


@pytest.mark.parametrize("make", [convolutional, fused_attention, shifted_windows])
def test_it_gives_autograds_gradient_even_where_the_graph_is_cut(make):
    model, images = make().eval().requires_grad_(False), torch.rand(3, 3, 16, 16, requires_grad=True)
    logits, trace = model(images), Trace(images)
    traced = trace.shadow(trace.run(lambda x: model(x.detach()).data))
    assert trace.first_gap is None
    torch.testing.assert_close(traced, logits)
    ours, autograds = (torch.autograd.grad(each[:, 0].sum(), images)[0] for each in (traced, logits))
    torch.testing.assert_close(ours, autograds)


@pytest.mark.parametrize(
    "step",
    [
        torch.sign,
        lambda x: (x > 0).float(),
        lambda x: (1e4 * x).tanh(),
        lambda x: (x * 4).long().float(),
        lambda x: torch.where(x > 0, 1.0, -1.0),
        lambda x: nn.functional.one_hot(torch.stack([0 * x, x], -1).argmax(-1), 2)[..., 1].float(),
    ],
    ids=["sign", "comparison", "saturated", "cast", "where", "argmax"],
)
def test_a_rising_step_keeps_its_values_and_gets_a_rising_gradient(step):
    values = torch.linspace(-1, 1, 8).view(2, 1, 2, 2).requires_grad_()
    trace = Trace(values)
    traced = trace.shadow(trace.run(step))
    assert torch.equal(traced, step(values))
    assert (torch.autograd.grad(traced.sum(), values)[0] > 0.001).all()


def test_it_notices_a_trip_through_numpy():
    trace = Trace(torch.rand(2, 1, 2, 2))
    trace.run(lambda x: torch.from_numpy(x.numpy() + 1))
    assert trace.first_gap is not None
