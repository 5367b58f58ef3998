import numpy as np
import pytest
import torch

from robustvit.data.extra import open_extra
from robustvit.data.images import ArrayImages
from robustvit.data.loader import ImageLoader, MixedLoader
from robustvit.errors import InputError

# Each image is filled with 100 plus its label.
LABELS = np.arange(50) % 10
IMAGES = np.broadcast_to((100 + LABELS).astype(np.uint8)[:, None, None, None], (50, 8, 8, 3))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_rows_equal_what_numpy_loads(tmp_path, save, layout):
    pixels = np.random.default_rng(0).integers(256, size=IMAGES.shape, dtype=np.uint8)
    save(tmp_path / "extra.npz", notes=np.ones(3), label=LABELS.astype(np.uint8)[:, None], image=layout(pixels))
    taken = open_extra(tmp_path / "extra.npz", 8, 10).take(np.array([49, 0, 7, 7]))
    assert np.array_equal(taken.array, pixels[[49, 0, 7, 7]])
    assert taken.labels.tolist() == [9, 0, 7, 7]


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"image": IMAGES / 255}, "`image` must be uint8"),
        ({"image": IMAGES.transpose(0, 3, 1, 2)}, r"`image` must be uint8 of shape \(N, 8, 8, 3\)"),
        ({"label": LABELS[1:]}, "`label` must be integers of shape"),
        ({"label": LABELS.astype(object)}, "`label` must be integers"),
        ({"label": LABELS + 1}, "`label` runs from 1 to 10"),
        ({"image": None, "images": IMAGES}, "no array `image`, only: label, images"),
    ],
)
def test_wrong_arrays_are_refused_by_name(tmp_path, arrays, reason):
    arrays = {"image": IMAGES, "label": LABELS} | arrays
    np.savez(tmp_path / "extra.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(InputError, match=rf"extra\.npz.*{reason}"):
        open_extra(tmp_path / "extra.npz", 8, 10)


def test_a_truncated_file_is_refused(tmp_path):
    np.savez(tmp_path / "extra.npz", image=IMAGES, label=LABELS)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "extra.npz").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.npz"):
        open_extra(tmp_path / "cut.npz", 8, 10)


def test_batches_hold_each_own_image_once_beside_extra_ones_and_resume_anywhere(tmp_path):
    np.savez(tmp_path / "extra.npz", image=IMAGES, label=LABELS)
    own = ArrayImages.of(np.zeros((60, 8, 8, 3), np.uint8), np.arange(60))
    loader = MixedLoader(
        ImageLoader(own, 3, 8, shuffle=True, augment=True), open_extra(tmp_path / "extra.npz", 8, 10), 7
    )
    epoch = list(loader)

    assert sorted(torch.cat([labels[:3] for _, labels in epoch]).tolist()) == list(range(60))
    assert all(torch.equal((images[3:, 0, 4, 4] * 255).round().long(), 100 + labels[3:]) for images, labels in epoch)
    assert any((images[3:] == 0).any() for images, _ in epoch)
    assert len({tuple(labels[3:].tolist()) for _, labels in epoch}) == len(loader) == 20
    loader.set_epoch(0, first_batch=13)
    torch.testing.assert_close(list(loader), epoch[13:])
    loader.set_epoch(1)
    assert not torch.equal(next(iter(loader))[1][3:], epoch[0][1][3:])
