import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from robustvit.data.catalogue import open_dataset, open_test_set
from robustvit.data.images import ArrayImages
from robustvit.data.splits import hold_out
from robustvit.specs.data import DataSpec
from robustvit.specs.errors import InputError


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
