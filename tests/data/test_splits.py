import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image

from robustvit.data.catalogue import open_dataset, open_test_set
from robustvit.data.images import ArrayImages
from robustvit.data.spec import DataSpec
from robustvit.data.splits import hold_out
from robustvit.errors import InputError


def test_each_class_gives_its_share_and_keeps_an_image():
    generator = np.random.default_rng(0)
    for seed in range(50):
        sizes = generator.integers(1, 60, size=6)
        images = ArrayImages.of(np.zeros((sizes.sum(), 1, 1, 3), np.uint8), np.arange(6).repeat(sizes))
        rest, held = hold_out(images, len(images) // 5, seed)
        assert sorted(rest.ids + held.ids) == sorted(images.ids)
        assert np.abs(np.bincount(held.labels, minlength=6) - sizes * len(held) / len(images)).max() < 1.5
        assert len(set(rest.labels)) == 6


@pytest.fixture
def trained(tmp_path, save_classes):
    root = save_classes(tmp_path / "pets")
    dataset = open_dataset(DataSpec("folder", str(root), split_seed=7))
    return root, replace(dataset, split=json.loads(json.dumps(dataset.split)))


def scored(root, dataset):
    images = open_test_set(DataSpec("folder", str(root)), dataset.split).images
    return dict(zip(images.ids, images.labels, strict=True))


def test_a_recorded_split_survives_moving_adding_removing_and_renaming(trained, save_classes):
    root, dataset = trained
    expected = dict(zip(dataset.test.ids, dataset.test.labels, strict=True))
    assert sorted(expected.values()) == [0, 0, 1, 1]
    root = root.rename(root.with_name("moved"))
    assert scored(root, dataset) == expected

    save_classes(root, ["ant", "cat/more"], count=2)
    removed, overwritten = dataset.test.ids[:2]
    (root / removed).unlink()
    (root / dataset.train.ids[0]).replace(root / overwritten)
    assert scored(root, dataset) == {name: expected[name] for name in dataset.test.ids[2:]}


def test_another_folder_is_scored_without_its_copies_of_training_images(trained, tmp_path, save_image):
    root, dataset = trained
    save_image(tmp_path / "new/dog/fresh.png")
    shutil.copy(root / dataset.validation.ids[0], tmp_path / "new/dog/copy.png")
    assert scored(tmp_path / "new", dataset) == {"dog/fresh.png": 1}


def test_a_folder_of_training_images_alone_is_refused(trained):
    root, dataset = trained
    for name in dataset.test.ids:
        (root / name).unlink()
    with pytest.raises(InputError, match="only images that this checkpoint was trained on"):
        scored(root, dataset)


def test_a_newer_record_is_refused(trained):
    root, dataset = trained
    with pytest.raises(InputError, match="data split has format 2, and this robustvit reads 1"):
        scored(root, replace(dataset, split=dataset.split | {"version": 2}))


def convert_to_jpeg(folder):
    for path in list(folder.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()


def test_an_untouched_folder_gets_no_warning(trained, caplog):
    scored(*trained)
    assert not caplog.messages


def test_a_renamed_class_keeps_its_test_images_and_their_label(trained, caplog):
    root, dataset = trained
    expected = {name.replace("cat/", "cats/"): label for name, label in scored(root, dataset).items()}
    (root / "cat").rename(root / "cats")
    assert scored(root, dataset) == expected
    assert "under cat now lie under cats" in caplog.text


def test_a_test_image_moved_to_another_class_takes_that_label(trained, caplog):
    root, dataset = trained
    (root / min(dataset.test.ids)).rename(root / "dog/moved.png")
    assert sorted(scored(root, dataset).values()) == [0, 1, 1, 1]
    assert "scored as dog" in caplog.text


@pytest.mark.parametrize(("converted", "warning"), [("", "No test image"), ("cat", "2 of the 4 recorded")])
def test_converted_images_stay_on_their_side_of_the_split(trained, caplog, converted, warning):
    root, dataset = trained
    expected = {name[:-4]: label for name, label in scored(root, dataset).items()}
    convert_to_jpeg(root / converted)
    assert {name[:-4]: label for name, label in scored(root, dataset).items()} == expected
    assert warning in caplog.text


def test_missing_test_images_are_counted_in_the_sets_warnings(trained):
    root, dataset = trained
    (root / dataset.test.ids[0]).unlink()
    (warning,) = open_test_set(DataSpec("folder", str(root)), dataset.split).warnings
    assert "1 of the 4 recorded test images are gone" in warning


def test_a_picture_that_fell_on_both_sides_is_not_scored(trained, caplog):
    root, dataset = trained
    shutil.copy(root / dataset.train.ids[0], root / dataset.test.ids[0])
    again = open_dataset(DataSpec("folder", str(root), split_seed=7))
    assert "1 of the 4 test images are copies" in caplog.text
    assert scored(root, again).keys() == set(dataset.test.ids[1:])


@pytest.mark.parametrize(
    ("opener", "original", "copy"),
    [
        (open_dataset, "train", "test"),
        (open_dataset, "train", "val"),
        (open_dataset, "val", "test"),
        (open_test_set, "train", "test"),
    ],
)
def test_copies_across_a_users_own_split_are_counted(tmp_path, save_image, caplog, opener, original, copy):
    # Bitmaps, so that every file has the same size.
    for part, name, number in product(["train", "val", "test"], ["cat", "dog"], range(3)):
        save_image(tmp_path / part / name / f"{number}.bmp")
    shutil.copytree(tmp_path / original / "cat", tmp_path / copy / "cat/more")
    opener(DataSpec("folder", str(tmp_path)))
    (message,) = caplog.messages
    assert f"3 of the 9 images in {tmp_path / copy} are copies of images in {tmp_path / original}" in message


def test_scoring_the_training_folder_itself_gets_a_warning(tmp_path, save_classes, caplog):
    open_test_set(DataSpec("folder", str(save_classes(tmp_path / "train", count=2))))
    assert "these are training images" in caplog.text
