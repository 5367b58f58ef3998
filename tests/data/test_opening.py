import numpy as np
import pytest
from sklearn.datasets import load_digits

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError


def test_the_digits_are_scikit_learns_in_three_separate_parts():
    dataset, digits = open_dataset(DataSpec()), load_digits()
    assert sorted(map(int, dataset.train.ids + dataset.validation.ids + dataset.test.ids)) == list(range(1797))
    rows = list(map(int, dataset.test.ids))
    assert np.array_equal(dataset.test.labels, digits.target[rows])
    assert np.abs(dataset.test.read(range(360), 8)[:, 1].numpy() - digits.images[rows] / 16).max() < 0.51 / 255
    assert (dataset.size, dataset.flip, len(dataset.validation)) == (8, False, 143)
    assert open_test_set(DataSpec(split_seed=1)).images.ids == dataset.test.ids


def test_validation_follows_the_split_seed_and_not_the_training_sample():
    whole, few, other = (
        open_dataset(DataSpec(validation_images=23, **change))
        for change in ({}, {"train_images": 50}, {"split_seed": 1})
    )
    assert whole.validation.ids == few.validation.ids != other.validation.ids
    assert len(whole.validation) == 23
    assert np.bincount(few.train.labels).tolist() == [5] * 10
    assert set(few.train.ids) < set(whole.train.ids)


@pytest.mark.parametrize(
    ("name", "classes", "size"),
    [
        ("cifar10", 10, 32),
        ("CIFAR-100", 100, 32),
        ("imagenette", 10, 224),
        ("tiny-imagenet", 200, 64),
        ("imagenet", 1000, 224),
    ],
)
def test_stand_ins_have_the_sets_shape_and_say_what_they_are(name, classes, size):
    dataset = open_dataset(DataSpec(name, stand_ins=True))
    assert (len(set(dataset.class_names)), dataset.native_size) == (classes, size)
    assert "stand-ins" in dataset.note


@pytest.mark.parametrize(("size", "native"), [((28, 28), 28), ((28, 20), 224), ((150, 150), 224)])
def test_only_equal_small_squares_keep_their_size(tmp_path, save_classes, size, native):
    spec = DataSpec("folder", str(save_classes(tmp_path, count=3, size=size)), size=48)
    dataset = open_dataset(spec)
    assert (dataset.native_size, dataset.size) == (native, 48)
    assert open_test_set(spec, dataset.seen).native_size == native
    assert len(open_test_set(spec).images) == 6


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Train", "val"), ("pets/training", "pets/validation")])
def test_a_folders_own_split_is_used_with_the_training_classes(tmp_path, save_classes, train, test):
    save_classes(tmp_path / train, ["dog", "cat", "train"], count=4)
    save_classes(tmp_path / test, ["dog"], count=2)
    spec = DataSpec("folder", str(tmp_path))
    dataset, test_set = open_dataset(spec), open_test_set(spec)
    assert dataset.class_names == test_set.class_names == ("cat", "dog", "train")
    assert dataset.test.labels.tolist() == test_set.images.labels.tolist() == [1, 1]


def test_a_class_called_train_is_not_taken_for_a_split(tmp_path, save_classes):
    assert open_dataset(DataSpec("folder", str(save_classes(tmp_path, ["bus", "train"])))).class_names == (
        "bus",
        "train",
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train", "test"], "loose images"),
        (["cat"], "one class cat"),
        ([""], "holds no labelled images"),
        (["train/cat", "train/dog", "test/cow"], "cow is not one of"),
    ],
)
def test_folders_that_cannot_be_trained_on_say_why(tmp_path, save_classes, names, message):
    with pytest.raises(InputError, match=message):
        open_dataset(DataSpec("folder", str(save_classes(tmp_path, names, count=3))))


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"<html>Not found</html>", "is not an image")])
def test_a_file_that_is_no_image_is_refused_up_front(tmp_path, save_classes, content, cause):
    (save_classes(tmp_path) / "dog/bad.jpg").write_bytes(content)
    for opener in (open_dataset, open_test_set):
        with pytest.raises(InputError, match=rf"^\S+dog/bad\.jpg {cause}.*$"):
            opener(DataSpec("folder", str(tmp_path)))


def test_a_known_set_refuses_images_of_another_size(tmp_path, save_classes):
    with pytest.raises(InputError, match=r"0\.png is 16x16 px"):
        open_test_set(DataSpec("cifar10", str(save_classes(tmp_path, count=1))))


@pytest.mark.parametrize(
    ("name", "root", "message"),
    [
        ("cifar10", "missing", "missing does not exist: leave --data.root out to download"),
        ("cifar10", "", "holds no CIFAR-10 files: leave --data.root out to download"),
        ("imagenet", "", "image-net.org"),
        ("imagenet", None, "needs --data.root"),
        ("folder", "missing", "does not exist"),
        ("digits", "", "give --data.name too"),
        ("cifar", None, "must be one of digits, cifar10"),
    ],
)
def test_a_wrong_name_or_root_says_what_to_do(tmp_path, name, root, message):
    with pytest.raises(InputError, match=message):
        open_dataset(DataSpec(name, None if root is None else str(tmp_path / root)))


@pytest.mark.parametrize(
    ("name", "counts"), [("cifar10", (3000, 500)), ("cifar100", (500, 200)), ("tiny_imagenet", (300, 250))]
)
@pytest.mark.slow
def test_the_real_samples_open_from_their_parent(real_data, name, counts):
    dataset = open_dataset(DataSpec(name, str(real_data / "samples")))
    assert (len(dataset.train) + len(dataset.validation), len(dataset.test)) == counts
    assert set(dataset.train.labels) == set(dataset.test.labels) == set(range(len(dataset.class_names)))
