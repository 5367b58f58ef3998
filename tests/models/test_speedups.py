import copy

import pytest
import timm
import torch

from robustvit.models import speedups
from robustvit.models.shortcuts import shortcuts_for
from robustvit.models.spec import ReitSpec
from tests import tiny


def logits_and_gradients(model, images):
    torch.manual_seed(1)
    logits = model(images.requires_grad_())
    return logits, torch.autograd.grad(logits.square().sum(), [images, *model.parameters()])


@pytest.mark.parametrize("reit", [None, ReitSpec()])
@pytest.mark.parametrize(
    ("family", "speedup"),
    [
        ("vit", speedups.skip_unread_tokens),
        ("vit", speedups.multiply_patches),
        ("swin", speedups.fuse_attention),
        ("swin", speedups.multiply_patches),
    ],
)
def test_a_speedup_changes_no_logit_and_no_gradient(family, speedup, reit):
    plain, images = tiny.classifier(family, reit).double(), tiny.batch()[0].double()
    fast = copy.deepcopy(plain)
    speedup(fast.backbone)
    torch.testing.assert_close(logits_and_gradients(fast, images), logits_and_gradients(plain, images))


@pytest.mark.parametrize(
    ("name", "size", "kernels_left"),
    [
        ("convnext_atto", 32, {2, 7}),
        ("convnext_atto", 38, {2, 7}),
        ("convnext_tiny", 32, {2, 7}),
        ("convnextv2_atto", 32, {1, 2, 7}),
    ],
)
def test_a_convnexts_shortcuts_change_no_logit_and_no_gradient(name, size, kernels_left):
    plain = timm.create_model(name, depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), ls_init_value=1).double()
    fast, images = copy.deepcopy(plain), tiny.batch(size=size)[0].double()
    shortcuts_for(fast).apply(fast, images.device, bf16=False)
    assert {layer.kernel_size[0] for layer in fast.modules() if type(layer) is torch.nn.Conv2d} == kernels_left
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
    speedups.skip_unread_tokens(model)
    assert model.forward_features(images).shape[1] == tokens_left
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_bf16_a_depthwise_convolution_alone_works_in_float32(dtype):
    depthwise, dense = torch.nn.Conv2d(3, 6, 5, stride=2, groups=3), torch.nn.Conv2d(3, 6, 5)
    images = tiny.batch()[0].to(dtype)
    expected = depthwise(images.float()).to(dtype)
    speedups.keep_depthwise_in_float32(torch.nn.ModuleList([depthwise, dense]))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(depthwise(images), expected, rtol=0, atol=0)
        assert dense(images).dtype == torch.bfloat16


@pytest.mark.slow
def test_a_frozen_copy_follows_the_weights_and_disturbs_nothing():
    model, images = tiny.classifier("mobilevit").train(), tiny.batch()[0].requires_grad_()
    frozen = speedups.frozen_copy(model)
    model(images).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.001).step()
    model.zero_grad()
    before = copy.deepcopy(model.state_dict())

    frozen(images).sum().backward()
    assert all(weight.grad is None for weight in model.parameters())
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(frozen(images), model.eval()(images))


class Lora(torch.nn.Module):
    """As peft's wrapper does, it shows the weight and bias of the layer inside."""

    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.in_features, 2, bias=False, dtype=base.weight.dtype)
        self.up = torch.nn.Linear(2, base.out_features, bias=False, dtype=base.weight.dtype)

    weight = property(lambda self: self.base.weight)
    bias = property(lambda self: self.base.bias)

    def forward(self, tokens):
        return self.base(tokens) + self.up(self.down(tokens))


@pytest.mark.parametrize("reit", [None, ReitSpec()])
def test_an_adapter_on_qkv_acts_and_learns_as_its_merged_weight_would(reit):
    adapted, images = tiny.classifier("vit", reit).double(), tiny.batch()[0].double()
    merged = copy.deepcopy(adapted)
    speedups.skip_unread_tokens(adapted.backbone)
    layer, whole = adapted.backbone.blocks[-1].attn, merged.backbone.blocks[-1].attn.qkv.weight
    layer.qkv = lora = Lora(layer.qkv)
    whole.data += lora.up.weight @ lora.down.weight
    for model in (adapted, merged):
        torch.manual_seed(1)
        model.train()(images).square().sum().backward()
    torch.testing.assert_close(lora.up.weight.grad, whole.grad @ lora.down.weight.T)


def test_a_frozen_copy_keeps_no_table_of_old_weights():
    model = timm.create_model("tiny_vit_5m_224", embed_dims=[8] * 4, depths=[1] * 4, num_heads=[1] * 4).eval()
    frozen, images = speedups.frozen_copy(model), tiny.batch(size=64)[0]
    with torch.no_grad():
        frozen(images)
        for name, weight in model.named_parameters():
            weight.add_(torch.randn_like(weight), alpha=5 if "attention_biases" in name else 0.3)
        torch.testing.assert_close(frozen(images), model(images), rtol=0, atol=0)
