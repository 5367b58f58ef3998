import pytest
import torch
from torch.nn import functional as F

from robustvit.attacks.divergence import kl_from, symmetric_kl
from robustvit.attacks.pgd import pgd
from robustvit.threats import named_threat


@pytest.mark.parametrize(("norm", "dual_order"), [("linf", 1), ("l2", 2)])
def test_pgd_lowers_a_linear_margin_by_eps_times_the_dual_norm(norm, dual_order):
    weight = 0.1 * torch.randn(2, 48)
    images, labels = 0.25 + torch.rand(5, 3, 4, 4) / 2, torch.zeros(5, dtype=torch.long)
    attacked = pgd(lambda x: x.flatten(1) @ weight.T, images, labels, named_threat(norm, 0.1), steps=60)
    slope = weight[0] - weight[1]
    torch.testing.assert_close((images - attacked).flatten(1) @ slope, (0.1 * slope.norm(dual_order)).expand(5))


def test_divergences_equal_torch_and_stay_finite_on_extreme_logits():
    first, second = torch.randn(2, 6, 5)
    forward = F.kl_div(first.log_softmax(1), second.softmax(1), reduction="none").sum(1)
    backward = F.kl_div(second.log_softmax(1), first.softmax(1), reduction="none").sum(1)
    torch.testing.assert_close(kl_from(first, second), forward)
    torch.testing.assert_close(symmetric_kl(first, second), forward + backward)

    extreme = torch.tensor([[200.0, -200, 0], [-200, 200, 0]], requires_grad=True)
    for divergence in (kl_from, symmetric_kl):
        value = divergence(extreme[:1], extreme[1:])
        assert value.isfinite()
        assert torch.autograd.grad(value, extreme)[0].isfinite().all()
