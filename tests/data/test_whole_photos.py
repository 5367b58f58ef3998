import numpy as np
import pytest
from PIL import Image

from robustvit.data import whole_photos
from robustvit.data.holdout import oversampled
from robustvit.data.images import ArrayImages, FileImages
from robustvit.data.transforms import Transform


@pytest.fixture
def ramp(tmp_path):
    """Red rises from left to right, and green from top to bottom."""
    red, green = np.meshgrid(np.linspace(0, 255, 300), np.linspace(0, 255, 120))
    Image.fromarray(np.dstack([red, green, red]).round().astype(np.uint8)).save(tmp_path / "ramp.png")
    return lambda: whole_photos.seen_whole(FileImages(np.zeros(1, np.int64), ["ramp.png"], None, tmp_path))


def test_evaluation_sees_all_of_a_photo(ramp):
    centres = (np.arange(32) + 0.5) / 32
    red, green, _ = ramp().read([0], 32)[0].numpy()
    assert red[5] == pytest.approx(centres, abs=0.01)
    assert green[:, 5] == pytest.approx(centres, abs=0.01)


def test_training_crops_are_mild_and_the_same_with_no_room_for_copies(ramp, monkeypatch):
    def crops():
        photos = ramp()
        return np.stack([photos.pixels(0, Transform(64, crop=True), draw) for draw in range(40)])

    kept = crops()
    areas = np.ptp(kept[..., :2], axis=(1, 2)).astype(float).prod(1) / 251**2
    assert 0.68 < areas.min() < 0.8 < 0.9 < areas.max() < 1.02
    monkeypatch.setattr(whole_photos, "KEPT_BYTES", 0)
    assert np.array_equal(crops(), kept)


def test_a_photo_is_decoded_once(ramp, tmp_path):
    photos = ramp()
    first = photos.pixels(0, Transform(8, crop=True), 3)
    (tmp_path / "ramp.png").unlink()
    assert np.array_equal(photos.subset([0]).pixels(0, Transform(8, crop=True), 3), first)


def test_rare_classes_are_repeated_evenly_and_at_most_ten_times():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 3, 4], [100, 40, 10, 1]))
    images = ArrayImages.of(np.zeros((151, 1, 1, 3), np.uint8), labels)
    more = oversampled(images, 0.25, "abcde")
    assert np.bincount(more.labels).tolist() == [100, 40, 0, 25, 10]
    assert set(more.ids) == set(images.ids)
    assert set(np.unique(np.array(more.ids)[more.labels == 3], return_counts=True)[1]) == {2, 3}
    assert oversampled(images, 0, "abcde") is images
