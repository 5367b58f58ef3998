"""The gradient attack of suite adaptive, and its starts."""

import torch

from robustvit import L1, Patch
from robustvit.attacks.margin import margin
from robustvit.attacks.momentum_pgd import momentum_pgd, widened_start

IMAGES, LABELS = torch.full((8, 1, 2, 2), 0.5), torch.zeros(8, dtype=torch.long)


def hidden_cliff(images):
    """The first pixel's slope is the steeper, until the second has risen by 0.2."""
    first, second = (images.flatten(1)[:, :2] - 0.5).T
    lead = first + 0.5 * second + 20 * (second - 0.2).relu() - 1
    return torch.stack([0 * lead, lead], 1)


def test_a_widened_start_finds_a_cliff_that_no_slope_within_the_ball_leads_to():
    torch.manual_seed(0)
    threat = L1(0.3)
    widened = widened_start(hidden_cliff, IMAGES, LABELS, threat, steps=12, batch_size=8)
    assert ((widened - IMAGES).abs().sum((1, 2, 3)) <= 0.3 + 1e-6).all()
    for start, best in (IMAGES, 0.3 - 1), (widened, 0.15 + 2 - 1):
        _, logits = momentum_pgd(hidden_cliff, IMAGES, LABELS, threat, start=start, steps=10, batch_size=8)
        torch.testing.assert_close(margin(logits, LABELS), torch.full((8,), best), atol=1e-3, rtol=0)


def test_a_patch_widens_no_further_than_the_image():
    widened = widened_start(hidden_cliff, IMAGES, LABELS, Patch(1), steps=2, batch_size=8)
    assert (widened != IMAGES).flatten(1).sum(1).tolist() == [1] * 8
