import copy
import pickle

import pytest
import timm
import torch
from timm.layers import Attention
from timm.models.swin_transformer import WindowAttention

import robustvit
from robustvit.errors import InputError
from robustvit.models import attention, resa
from robustvit.models.reit import reit_mode
from robustvit.models.spec import ReitSpec
from tests import tiny


def add_literal_equation_8(model, intensity):
    """On timm's untouched layers: send r through qkv, and add (q . k_r) v_r before the output projection."""
    for layer in (module for module in model.modules() if isinstance(module, Attention | WindowAttention)):
        inputs = []

        def add_term(_, mixed, layer=layer, inputs=inputs):
            tokens = inputs.pop()
            rows, count, width = tokens.shape
            extended = torch.cat([tokens, intensity * torch.randn(rows, 1, width, dtype=tokens.dtype)], dim=1)
            q, k, v = layer.qkv(extended).reshape(rows, count + 1, 3, layer.num_heads, -1).permute(2, 0, 3, 1, 4)
            if isinstance(layer, WindowAttention):
                q = q * layer.scale
            term = q[:, :, :count] @ k[:, :, count:].mT @ v[:, :, count:]
            return mixed[0] + term.transpose(1, 2).reshape(rows, count, width)

        layer.register_forward_pre_hook(lambda _, args, inputs=inputs: inputs.append(args[0]))
        layer.proj.register_forward_pre_hook(add_term)


def seeded(model, images):
    torch.manual_seed(1)
    return model(images)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("intensity", [0.0, 0.3])
@pytest.mark.slow
def test_logits_and_gradients_equal_a_literal_equation_8(family, intensity):
    plain = tiny.classifier(family).double().train()
    literal, grafted = copy.deepcopy(plain), robustvit.add_reit(copy.deepcopy(plain), intensity)
    add_literal_equation_8(literal, intensity)
    images = tiny.batch()[0].double().requires_grad_()

    expected, actual = seeded(literal, images), seeded(grafted, images)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-11)
    assert not torch.allclose(actual, seeded(plain, images), atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), [images, *grafted.parameters()]),
        torch.autograd.grad(expected.square().sum(), [images, *literal.parameters()]),
    )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_switched_off_it_is_timms_model_with_timms_keys(family):
    plain, images = tiny.classifier(family).double(), tiny.batch()[0].double()
    grafted = robustvit.add_reit(copy.deepcopy(plain))
    assert list(grafted.state_dict()) == list(plain.state_dict())
    with reit_mode(grafted, "off"):
        torch.testing.assert_close(grafted(images), plain(images), rtol=0, atol=1e-12)
    assert not torch.allclose(grafted(images), grafted(images))


def random_projection(layers=2, heads=3, width=12):
    shape = (layers, 3, heads, width // heads)
    return torch.randn(*shape, width, dtype=torch.float64), torch.randn(shape, dtype=torch.float64)


def literal_equation_12(first, second, weight, bias):
    """The inner product of dR1/dX and dR2/dX for one row of one layer, from autograd's Jacobians."""

    def term(tokens, token):
        query = torch.einsum("nc,hdc->hnd", tokens, weight[0]) + bias[0, :, None]
        key, value = weight[1:] @ token + bias[1:]
        return query @ key[:, :, None] @ value[:, None]

    tokens = torch.randn(1, len(first), dtype=torch.float64)
    return (torch.func.jacrev(term)(tokens, first) * torch.func.jacrev(term)(tokens, second)).sum()


def test_the_closed_form_gradient_equals_autograds():
    weight, bias = random_projection()
    first, second = torch.randn(2, 2, 3, 12, dtype=torch.float64)
    gradient = resa.Similarity.to(first, weight, bias).gradient(second)
    for layer in range(2):
        for row in range(3):
            arguments = first[layer, row], second[layer, row], weight[layer], bias[layer]
            expected = torch.func.grad(literal_equation_12, argnums=1)(*arguments)
            torch.testing.assert_close(gradient[layer, row], expected, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"pair": False},
        {"normalise": False},
        {"search_steps": 1},
        {"start_from_first": True},
        {"variant": "authors"},
    ],
    ids=str,
)
def test_inference_equals_a_literal_algorithm_1(switches):
    spec = ReitSpec(intensity=0.2, **switches)
    layer = robustvit.add_reit(Attention(12, 3, qkv_bias=True).double().eval(), 0.2, **switches)
    weight, bias = (part.detach() for part in attention.projection(layer))
    tokens = torch.randn(2, 5, 12, dtype=torch.float64)
    torch.manual_seed(1)
    noise = torch.randn(2, 27, dtype=torch.float64)

    terms = []
    for row, (first, second, coins) in enumerate(zip(*noise.split([12, 12, 3], dim=1), strict=True)):
        first = 0.2 * first
        second = first if spec.start_from_first else 0.2 * second
        for _ in range(spec.search_steps):
            second = second - 0.01 * torch.func.grad(literal_equation_12, 1)(first, second, weight, bias).sign()
            if spec.normalise:
                second = 0.2 * (second - second.mean()) / second.std(correction=0)
        heads = []
        for head in range(3):
            token = first if coins[head] > 0 or not spec.pair else second
            query = tokens[row] @ weight[0, head].T + bias[0, head]
            key, value = weight[1:, head] @ token + bias[1:, head]
            added = (
                token.view(3, 4)[head].expand(5, 4) if spec.variant == "authors" else torch.outer(query @ key, value)
            )
            heads.append(added)
        terms.append(torch.cat(heads, dim=1))

    expected = Attention.forward(layer, tokens) + torch.stack(terms) @ layer.proj.weight.T
    torch.testing.assert_close(seeded(layer, tokens), expected)


def test_each_layer_of_a_shared_search_gets_what_it_would_alone():
    weight, bias = random_projection(layers=3)
    noise = torch.randn(3, 4, 27, dtype=torch.float64)
    alone = [resa.choose(noise[[i]], weight[[i]], bias[[i]], ReitSpec()) for i in range(3)]
    torch.testing.assert_close(resa.choose(noise, weight, bias, ReitSpec()), torch.cat(alone))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_shared_search_hands_each_layer_its_own_weights(family):
    """With intensity 0 every token is zero, so II-ReSA must give exactly what plain tokens give."""
    model, images = tiny.classifier(family, ReitSpec(intensity=0)).double(), tiny.batch()[0].double()
    with reit_mode(model, "plain"):
        expected = model(images)
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_image_and_call_has_its_own_tokens_with_no_autograd(family):
    model, image = tiny.classifier(family, ReitSpec()), tiny.batch(1)[0]
    with torch.inference_mode():
        logits = torch.cat([model(image.repeat(2, 1, 1, 1)), model(image)])
    assert len(logits.unique(dim=0)) == 3


@pytest.mark.slow
def test_it_survives_copying_pickling_export_and_a_second_application():
    model, images = tiny.classifier("vit", ReitSpec()), tiny.batch()[0]
    expected = seeded(model, images)
    exported = torch.export.export(model, (images,)).module()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), exported, robustvit.add_reit(model)):
        torch.testing.assert_close(seeded(twin, images), expected)
    assert robustvit.add_reit(model, 0.4).spec.reit.intensity == 0.4


@pytest.mark.parametrize("training", [True, False])
def test_activation_checkpointing_replays_the_same_tokens(training):
    model = tiny.classifier("vit", ReitSpec(intensity=1)).double().train(training)
    model.backbone.set_grad_checkpointing()
    images = tiny.batch(2)[0].double().requires_grad_()
    direction = torch.randn_like(images)
    (gradient,) = torch.autograd.grad(seeded(model, images).sum(), images)
    slope = (seeded(model, images + 1e-6 * direction) - seeded(model, images - 1e-6 * direction)).sum() / 2e-6
    torch.testing.assert_close((gradient * direction).sum(), slope, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [("test_resnet", {}, "test_resnet has none"), ("test_vit", {"qk_norm": True}, "k_norm and q_norm")],
)
def test_models_that_it_is_not_defined_for_are_refused(name, arguments, reason):
    with pytest.raises(InputError, match=reason):
        robustvit.add_reit(timm.create_model(name, **arguments))
