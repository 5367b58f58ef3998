from typing import get_args

import pytest
import torch

from robustvit.data.augment import augmented, crop_shift
from robustvit.data.spec import Augmentation


@pytest.mark.parametrize("name", get_args(Augmentation))
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 9, 14)])
def test_each_keeps_pixels_as_pixels_and_leaves_its_input_alone(name, shape):
    images, labels = torch.rand(64, *shape), torch.arange(64) % 5
    given = images.clone()
    changed, _ = augmented([name], given, labels, 5)
    assert torch.equal(given, images)
    assert (changed.shape, changed.dtype) == (images.shape, images.dtype)
    assert 0 <= changed.min() <= changed.max() <= 1
    assert not torch.equal(changed, images)


@pytest.mark.parametrize("name", ["cutmix", "mixup"])
def test_a_mixed_label_is_each_class_s_share_of_the_pixels(name):
    labels = torch.tensor([0, 1, 1, 0, 1, 0])
    for _ in range(10):
        images, shares = augmented([name], labels.float().view(-1, 1, 1, 1).expand(-1, 3, 16, 16), labels, 2)
        torch.testing.assert_close(shares[:, 1], images.mean((1, 2, 3)))


def test_a_batch_gets_many_draws():
    changed, _ = augmented(["idbh"], torch.rand(1, 3, 32, 32).expand(128, -1, -1, -1), torch.zeros(128).long(), 2)
    assert len(changed.unique(dim=0)) == 16


def test_idbhs_crop_blacks_out_up_to_ten_rows_and_columns_in_all_and_keeps_the_rest_whole():
    images, lost = 1 + torch.arange(32 * 32.0).view(1, 1, 32, 32), set()
    for _ in range(200):
        shifted = crop_shift(images)[0, 0]
        kept = shifted[shifted.any(1)][:, shifted.any(0)]
        assert (kept.diff(dim=1) == 1).all()
        assert (kept.diff(dim=0) == 32).all()
        lost.add(64 - sum(kept.shape))
    assert lost == set(range(11))


@pytest.mark.parametrize("name", get_args(Augmentation))
def test_autocast_changes_nothing(name):
    images, labels, made = torch.rand(32, 3, 8, 8), torch.arange(32) % 5, []
    for is_on in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_on):
            made.append(augmented([name], images, labels, 5))
    torch.testing.assert_close(*made, rtol=0, atol=0)
