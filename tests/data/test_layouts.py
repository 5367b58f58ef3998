"""Which of a user's folders become classes, and which become the parts of a split."""

import os
import shutil
import sys
from dataclasses import replace

import pytest

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError


@pytest.fixture
def folder(tmp_path, save_classes):
    """Makes each named folder with five images, and with `{cat,dog}` for a final star."""

    def make(*names):
        spelt = [name.replace("*", pet) for name in names for pet in (("cat", "dog") if "*" in name else ("",))]
        return DataSpec("folder", str(save_classes(tmp_path, spelt, count=5)))

    return make


def homes(images):
    return {name.rsplit("/", 2)[0] for name in images.ids}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_images", "val_images"),
        ("Training Data", "Testing Data"),
        ("petsTrain", "petsTest"),
        ("train/images", "test/images"),
        ("train", "eval"),
        ("train", "test_set"),
    ],
)
def test_a_split_is_known_by_its_usual_names_and_printed(folder, caplog, train, test):
    spec = folder(f"{train}/*", f"{test}/*")
    dataset = open_dataset(spec)
    assert dataset.class_names == ("cat", "dog")
    assert homes(dataset.train) == homes(dataset.validation) == {train}
    assert homes(dataset.test) == homes(open_test_set(spec, dataset.seen).images) == {test}
    assert f"2 classes (cat, dog); training from {train}, test from {test}" in dataset.note
    assert not caplog.messages


@pytest.mark.parametrize(("validation", "test"), [("validation", "test"), ("val", "eval"), ("dev", "test_set")])
def test_a_third_part_is_the_validation_set(folder, validation, test):
    spec = folder("train/*", f"{validation}/*", f"{test}/*")
    dataset = open_dataset(spec)
    parts = dataset.train, dataset.validation, dataset.test
    assert [(homes(part), len(part)) for part in parts] == [({"train"}, 10), ({validation}, 10), ({test}, 10)]
    assert sorted(open_dataset(DataSpec("folder", spec.root, validation_images=4)).validation.labels) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "car", "train/steam", "train/diesel"),
        ("bus", "toy_train/wood", "toy_train/tin"),
        ("freight_train", "test_tube"),
        ("test1", "test2"),
        ("bus/*", "car/*", "cup/*", "test_tube/*", "toy_train/*"),
    ],
)
def test_classes_with_names_like_a_split_stay_classes(folder, names):
    assert open_dataset(folder(*names)).class_names == tuple(sorted({name.split("/")[0] for name in names}))


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (("train/*", "test/*", "extra/*"), "10 in extra"),
        (("train/*", "test"), "5 in test"),
        (("train/*", "samples"), "5 in samples"),
        (("seg_train/*", "seg_test/*", "seg_pred/seg_pred"), "5 in seg_pred"),
        (("apprentissage/*", "essai/*"), "has the folders cat, dog"),
        (("*/train", "*/test"), "has the folders test, train"),
        (("bus", "car", "train/*"), "train is taken for one class"),
    ],
)
def test_folders_that_are_left_out_or_in_doubt_are_named(folder, caplog, names, warning):
    open_dataset(folder(*names))
    (message,) = caplog.messages
    assert warning in message


@pytest.mark.parametrize("opener", [open_dataset, open_test_set])
def test_pictures_in_a_format_that_is_not_read_are_counted(folder, tmp_path, caplog, opener):
    spec = folder("*")
    for name in ("cat/a.DNG", "cat/b.jxl", "cat/notes.txt"):
        (tmp_path / name).write_bytes(b"raw")
    opener(spec)
    assert "2 in cat" in caplog.text


@pytest.mark.parametrize(
    ("names", "loose"), [(("train/*", "test/*"), "test/x.png"), (("*",), "x.png"), (("train/*",), "train/x.png")]
)
def test_an_evaluation_names_a_picture_that_lies_beside_the_classes(folder, tmp_path, save_image, names, loose):
    spec = folder(*names)
    save_image(tmp_path / loose)
    (warning,) = open_test_set(spec, open_dataset(spec).seen).warnings
    assert warning.endswith("that is not read: x.png.")


def test_folders_that_are_numbered_sort_by_value_unless_the_weights_have_another_order(folder):
    spec = folder("0", "1", "2", "10")
    test = open_test_set(spec)
    assert test.class_names == ("0", "1", "2", "10")
    as_text = open_dataset(spec, class_names=("0", "1", "10", "2"))
    for images, names in [(test.images, test.class_names), (as_text.train, ("0", "1", "10", "2"))]:
        assert [names[label] for label in images.labels] == [file.split("/")[0] for file in images.ids]


def test_a_name_reaches_the_terminal_with_its_control_codes_escaped(folder, caplog):
    note = open_dataset(folder("train/a\nb", "train/\x1b[0m", "test/a\nb", "c\td")).note
    assert "(\\x1b[0m, a\\nb)" in note
    assert "5 in c\\td" in caplog.text


def test_a_model_with_no_record_is_not_scored_on_each_classes_training_folder(folder):
    test = open_test_set(folder("*/train", "*/test"))
    assert ({file.split("/")[1] for file in test.images.ids}, test.left_out) == ({"test"}, 10)


def test_a_drives_recycle_bin_is_no_class(folder):
    assert open_test_set(folder("*", "$RECYCLE.BIN/S-1")).class_names == ("cat", "dog")


def test_parts_without_classes_are_refused_under_any_usual_name(folder):
    with pytest.raises(InputError, match="loose images"):
        open_dataset(folder("training_set", "test_set"))


def test_what_the_package_writes_among_the_classes_is_no_class(folder, tmp_path, save_image, caplog):
    spec = folder("*")
    before = open_dataset(spec)
    written = {
        "runs/first/wandb/media/a.png": "runs/first/.run.lock",
        "runs/evaluate-1/examples.png": "runs/evaluate-1/examples.npz",
        "runs/sweep/steps.png": "runs/sweep/steps.table.json",
        "app/gallery/1.png": "app/offline.js",
        "maps/1-attention.png": "maps/notes.txt",
    }
    for picture, beside in written.items():
        save_image(tmp_path / picture)
        (tmp_path / beside).touch()
    assert open_dataset(spec).seen == before.seen
    assert not caplog.messages
    assert open_dataset(folder("runs")).class_names == ("cat", "dog", "runs")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems rewrite or refuse such names")
@pytest.mark.parametrize("on_disk", ["cafe\u0301", os.fsdecode(b"caf\xe9")], ids=["decomposed", "latin-1"])
def test_a_class_name_is_the_same_text_however_the_disk_spells_it(folder, tmp_path, on_disk):
    spec = folder(f"train/{on_disk}", "train/猫", "test/caf\u00e9", "test/猫")
    dataset = open_dataset(spec)
    assert dataset.class_names == open_test_set(spec).class_names == ("caf\u00e9", "猫")
    assert dataset.test.labels.tolist() == [0] * 5 + [1] * 5

    shutil.rmtree(tmp_path / "test")
    dataset = open_dataset(spec)
    (tmp_path / "train" / on_disk).rename(tmp_path / "train/caf\u00e9")
    test = open_test_set(spec, dataset.seen)
    assert (sorted(test.images.labels), test.class_names) == ([0, 1], ("caf\u00e9", "猫"))


@pytest.mark.parametrize(
    ("names", "classes", "tested"),
    [
        (("train/*", "eval/*"), ("cat", "dog"), 2),
        (("training_set/*", "test_set/*"), ("test_set", "training_set"), 4),
        (("bus", "car", "train/*"), ("cat", "dog"), 2),
    ],
)
def test_a_run_made_by_the_first_rules_keeps_its_classes_and_test_images(folder, names, classes, tested):
    spec = replace(folder(*names), exact_folder_names=True)
    dataset = open_dataset(spec)
    assert (dataset.class_names, len(dataset.test)) == (classes, tested)
    test = open_test_set(spec, dataset.seen)
    images = test.images
    assert test.class_names == classes
    assert set(zip(images.ids, images.labels, strict=True)) == set(
        zip(dataset.test.ids, dataset.test.labels, strict=True)
    )
