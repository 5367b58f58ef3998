import copy

import pytest
import torch

from robustvit.training.optimizers import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_singular_vectors_are_kept_and_singular_values_follow_the_quintic(shape):
    left, values, right = torch.linalg.svd(matrix := torch.randn(shape).double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix), left * values @ right)


def test_it_follows_torchs_muon_on_hidden_matrices_and_adamw_on_the_rest():
    start = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Tanh(), torch.nn.Linear(24, 3))
    ours, theirs, settings = copy.deepcopy(start), copy.deepcopy(start), {"lr": 0.01, "weight_decay": 0.3}
    hidden, *others = theirs.parameters()
    optimizers = [Muon(ours.parameters(), ours[2].parameters(), **settings), torch.optim.AdamW(others, **settings)]
    optimizers.append(torch.optim.Muon([hidden], adjust_lr_fn="match_rms_adamw", **settings))
    for _ in range(3):
        for weight, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            twin.grad = weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(list(ours.parameters())[1:], others)
    # torch's rounds to bf16.
    assert (ours[0].weight - hidden).norm() < 0.05 * (hidden - start[0].weight).norm()


def test_it_steps_kernels_which_torchs_refuses():
    layer = torch.nn.Conv2d(2, 3, 2, bias=False)
    with pytest.raises(ValueError, match="2D"):
        torch.optim.Muon(layer.parameters())
    before, layer.weight.grad = layer.weight.detach().clone(), torch.randn_like(layer.weight)
    Muon(layer.parameters(), (), lr=1, weight_decay=0).step()
    step = (before - layer.weight).flatten(1)
    torch.testing.assert_close(torch.linalg.svdvals(step) / (0.2 * 8**0.5), torch.ones(3), atol=0.35, rtol=0)
