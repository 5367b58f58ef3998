import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from robustvit.data.images import ArrayImages, read_class_folders
from robustvit.errors import InputError
from robustvit.imaging.decoding import open_image


def test_a_sample_is_balanced_seeded_and_a_prefix_of_any_larger_one():
    images = ArrayImages.of(np.zeros((62, 1, 1, 3), np.uint8), [0] * 40 + [1] * 20 + [2] * 2)
    everything = images.sample(1000, 3, "balanced")
    assert sorted(everything.ids) == sorted(images.ids)
    assert all(images.sample(count, 3, "balanced").ids == everything.ids[:count] for count in range(63))
    assert np.bincount(images.sample(12, 3, "balanced").labels).tolist() == [5, 5, 2]
    assert images.sample(12, 4, "balanced").ids != everything.ids[:12]


def blank(*class_sizes):
    labels = np.arange(len(class_sizes)).repeat(class_sizes)
    return ArrayImages.of(np.zeros((len(labels), 1, 1, 3), np.uint8), labels)


def test_a_sample_gives_each_class_its_share_of_the_set():
    images = blank(360, 40)
    assert {tuple(np.bincount(images.sample(80, seed).labels)) for seed in range(20)} == {(72, 8)}
    assert all(images.sample(count, 3).ids == images.sample(400, 3).ids[:count] for count in range(0, 400, 37))


def test_a_small_sample_of_many_rare_classes_still_estimates_the_whole():
    images = blank(200, *[1, 2, 3, 4] * 20)
    shares = [np.mean(images.sample(20, seed).labels == 0) for seed in range(100)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.01)


def test_classes_of_one_size_are_sampled_alike_either_way():
    images = blank(*[30] * 5)
    assert images.sample(47, 1).ids == images.sample(47, 1, "balanced").ids


def test_a_subset_keeps_pixels_labels_and_ids_together():
    array = np.arange(5, dtype=np.uint8).repeat(12).reshape(5, 2, 2, 3)
    part = ArrayImages.of(array, range(5)).subset([4, 1, 3]).subset([2, 0])
    assert (part.ids, part.labels.tolist()) == (["3", "4"], [3, 4])
    assert (part.read([0, 1], 4)[:, 0, 0, 0] * 255).round().tolist() == [3, 4]
    assert part.read([], 4).shape == (0, 3, 4, 4)


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 90), (256, 256)])
def test_a_photo_is_read_as_torchvision_resizes_and_crops_it(tmp_path, size):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    (tmp_path / "cat").mkdir()
    photo.save(tmp_path / "cat/a.bmp")
    expected = transforms.ToTensor()(transforms.CenterCrop(224)(transforms.Resize(256)(photo)))
    torch.testing.assert_close(
        read_class_folders(tmp_path, ["cat"]).read([0], 224)[0], expected, atol=1.01 / 255, rtol=0
    )


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.tif", "CMYK"), ("a.jpg", "CMYK"), ("a.bmp", "RGB")])
def test_other_colour_modes_give_the_same_picture(tmp_path, save_image, name, mode):
    picture = save_image(tmp_path / name, mode=mode, **({"quality": 100} if name == "a.jpg" else {}))
    assert np.abs(np.asarray(open_image(tmp_path / name), int) - np.asarray(picture)).max() <= 2


@pytest.mark.parametrize("grey", [np.uint8(100), np.uint16(100 * 257)])
def test_grey_of_either_depth_keeps_its_brightness(tmp_path, grey):
    Image.fromarray(np.full((2, 2), grey)).save(tmp_path / "a.png")
    assert open_image(tmp_path / "a.png").getpixel((0, 0)) == (100, 100, 100)


def test_exif_rotation_is_honoured(tmp_path, save_image):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = save_image(tmp_path / "a.png", (8, 4), exif=exif)
    assert np.array_equal(open_image(tmp_path / "a.png"), np.rot90(picture, -1))


def test_the_folder_reader_passes_over_stray_files(tmp_path, save_image):
    for name in ["dog/B.JPG", "dog/deep/er/a.png", "cat/é 1.jpeg", ".cache/a.png", "dog/.old/a.png", "__MACOSX/a.png"]:
        save_image(tmp_path / name)
    for name in [".DS_Store", "dog/.DS_Store", "dog/._B.JPG", "dog/Thumbs.db", "labels.csv"]:
        (tmp_path / name).write_text("stray")
    (tmp_path / "empty").mkdir()
    (tmp_path / "dog/deep/loop").symlink_to(tmp_path / "dog")
    images = read_class_folders(tmp_path, ["dog", "absent", "cat"])
    assert dict(zip(images.ids, images.labels, strict=True)) == {
        "cat/é 1.jpeg": 2,
        "dog/B.JPG": 0,
        "dog/deep/er/a.png": 0,
    }


def test_an_unknown_class_is_refused_unless_skipped(tmp_path, save_classes):
    save_classes(tmp_path, count=1)
    with pytest.raises(InputError, match="dog is not one of"):
        read_class_folders(tmp_path, ["cat"])
    assert read_class_folders(tmp_path, ["cat"], skip_unknown=True).ids == ["cat/0.png"]
