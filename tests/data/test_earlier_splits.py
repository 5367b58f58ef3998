"""A run of an earlier release is dealt the same parts again. The expected values are that release's own."""

import hashlib
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset, open_python_dataset
from robustvit.imaging.seen import SeenImages
from robustvit.migrations import split

PIXELS = np.frombuffer(hashlib.shake_128().digest(60 * 192), np.uint8).reshape(60, 8, 8, 3)
# In the order that releases up to 0.2.0 gave folders.
CLASSES = ("1", "10", "2")


def save_set(root):
    """Of unequal classes, with every image in two files, and a table that gives them other labels."""
    files = [f"{CLASSES[row % 5 // 2]}/{row}{copy}.png" for row in range(60) for copy in ("", " (1)")]
    for index, file in enumerate(files):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[index // 2]).save(root / file)
    (root / "all.csv").write_text("".join(f"{file},{'ab'[len(file) % 2]}\n" for file in files))
    return root


def fingerprint(splits):
    parts = [(list(part.ids), part.labels.tolist()) for part in (splits.train, splits.validation)]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


def migrated(name, root=None, layout=2, **settings):
    return DataSpec(**split.data_spec({"data": asdict(DataSpec(name, root, **settings)), "layout": layout}))


@pytest.mark.parametrize(
    ("place", "settings", "expected"),
    [
        ("", {}, "6f9c04cf"),
        ("", {"layout": 1}, "6f9c04cf"),
        ("", {"split_seed": 3, "train_images": 70, "balance": 1.0, "validation_images": 5}, "045a0625"),
        ("all.csv", {}, "e9d1e9c2"),
    ],
)
def test_files_are_dealt_as_they_were_copies_and_all(tmp_path, place, settings, expected):
    splits = open_dataset(migrated("folder", str(save_set(tmp_path) / place), **settings), class_names=CLASSES)
    assert (fingerprint(splits), splits.flip) == (expected, True)


def test_tensors_and_known_sets_are_dealt_as_they_were():
    data = torch.from_numpy(PIXELS / 255).permute(0, 3, 1, 2).repeat(2, 1, 1, 1), torch.arange(120) % 3
    assert fingerprint(open_python_dataset(data, migrated("given"))) == "2f873bce"
    for spec in (migrated("digits", train_images=99), DataSpec(train_images=99)):
        assert fingerprint(open_dataset(spec)) == "92365565"


def test_a_stored_split_is_scored_without_copies_or_near_copies_of_its_training_images(tmp_path, save_classes):
    root = save_classes(tmp_path, count=5)
    shutil.copy(root / "cat/0.png", root / "cat/4.png")
    Image.open(root / "dog/0.png").point(lambda level: level - 3).save(root / "dog/4.png")
    marks = {path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()) for path in root.rglob("*.png")}
    parts = {
        part: {file: mark.hexdigest()[:16] for file, mark in marks.items() if file[4] in numbers}
        for part, numbers in {"train": "012", "test": "34"}.items()
    }
    seen = SeenImages.from_plain(split.seen_images({"split": {"version": 1, **parts}}))
    # Edited past recognition, so that its path alone tells of it.
    Image.open(root / "cat/1.png").rotate(90).save(root / "cat/1.jpg")
    test = open_test_set(DataSpec("folder", str(root)), seen)
    assert (test.images.ids, test.left_out) == (["cat/3.png", "dog/3.png"], 9)
