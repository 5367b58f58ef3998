import copy

import pytest
import torch
from torch.nn import functional as F

from robustvit.models import speedups
from robustvit.models.cpu_kernels import RationalGelu, use_cpu_kernels
from robustvit.models.spec import ReitSpec
from tests import tiny
from tests.models.test_speedups import logits_and_gradients


def test_the_rational_gelu_and_its_slope_are_within_float32s_rounding():
    points = torch.cat([torch.linspace(-9, 9, 200_001), torch.tensor([-1e30, -1e4, 0, 1e4, 1e30])]).requires_grad_()
    ours, exact = RationalGelu.apply(points), F.gelu(points.double())
    torch.testing.assert_close(ours, exact.float(), rtol=5e-7, atol=2e-6)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), points)[0] for y in (ours, exact)), rtol=0, atol=2e-6)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.slow
def test_the_kernels_change_nothing_uncompiled_and_next_to_nothing_compiled(family, monkeypatch):
    plain, images = tiny.classifier(family, ReitSpec()).double(), tiny.batch()[0].double()
    fast = copy.deepcopy(plain)
    use_cpu_kernels(fast)
    expected = logits_and_gradients(plain, images)
    torch.testing.assert_close(logits_and_gradients(fast, images), expected, rtol=0, atol=0)

    if family == "vit":
        speedups.skip_unread_tokens(fast.backbone)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    monkeypatch.setattr(F, "scaled_dot_product_attention", None)
    torch.testing.assert_close(logits_and_gradients(fast, images), expected, rtol=1e-5, atol=1e-5)
