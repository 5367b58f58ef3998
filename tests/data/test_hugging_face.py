import io
import json

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import ipc, parquet

from robustvit.data.archives import cache_folder
from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
NAMES = ("zebra", "ant", "unused")
FEATURES = {"image": {"_type": "Image"}, "animal": {"names": NAMES, "_type": "ClassLabel"}}


def save(path, rows, features=FEATURES, **columns):
    """In the form that the `datasets` library writes."""
    cells = []
    for row in rows:
        Image.fromarray(PIXELS[row]).save(buffer := io.BytesIO(), "PNG")
        cells.append({"bytes": buffer.getvalue(), "path": f"{row}.png"})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    table = pyarrow.table({"image": cells, "animal": [row % 2 for row in rows]} | columns, metadata=metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        return parquet.write_table(table, path)
    with ipc.new_stream(path, table.schema) as writer:
        return writer.write_table(table)


def spec(root):
    return DataSpec("folder", str(root))


def rows_of(images):
    pixels = images.read(range(len(images)), 8).mul(255).round().byte().permute(0, 2, 3, 1).numpy()
    rows = [next(row for row in range(20) if np.array_equal(PIXELS[row], image)) for image in pixels]
    assert images.labels.tolist() == [row % 2 for row in rows]
    return sorted(rows)


@pytest.mark.parametrize(
    "pattern",
    [
        "snapshots/abc/data/{part}-0000{shard}-of-00002-9f3a.parquet",
        "default/{part}/000{shard}.parquet",
        "{part}/data-0000{shard}-of-00002.arrow",
    ],
)
def test_every_layout_gives_the_sets_own_images_names_and_parts(tmp_path, save_image, pattern):
    root, parts = tmp_path / "set", {"train": range(12), "validation": range(12, 16), "test": range(16, 20)}
    for part, rows in parts.items():
        for shard in range(2):
            save(root / pattern.format(part=part, shard=shard), rows[shard::2])
    save(root / "train/cache-1a.arrow", [19])
    save_image(root / "assets/banner.png")
    splits = open_dataset(spec(root))
    assert (splits.class_names, splits.shape) == (NAMES, (3, 8, 8))
    assert list(map(rows_of, (splits.train, splits.validation, splits.test))) == list(map(list, parts.values()))
    assert rows_of(open_test_set(spec(root)).images) == [16, 17, 18, 19]


def test_withheld_test_labels_leave_a_split_that_survives_a_move(tmp_path, caplog):
    save(tmp_path / "set/train.parquet", range(16))
    save(tmp_path / "set/test.parquet", range(16, 20), animal=[-1] * 4)
    splits = open_dataset(spec(tmp_path / "set"))
    assert "4 of the images in test have no label" in caplog.text
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    assert rows_of(open_test_set(spec(moved), splits.seen).images) == rows_of(splits.test)
    assert open_dataset(spec(moved)).seen == splits.seen


def test_a_file_that_changes_is_unpacked_anew_and_text_labels_are_names(tmp_path):
    for rows in ([0, 1], [2, 3, 4]):
        save(tmp_path / "all.parquet", rows, None, label=["ab"[row % 2] for row in rows])
        test = open_test_set(spec(tmp_path / "all.parquet"))
        assert (rows_of(test.images), test.class_names) == (rows, ("a", "b"))


def test_a_missing_shard_is_named(tmp_path):
    save(tmp_path / "set/test-00001-of-00003.parquet", range(4))
    assert "Only 1 of the 3 files" in open_test_set(spec(tmp_path / "set")).warnings[0]


@pytest.mark.parametrize(
    ("files", "columns", "message"),
    [
        (["a/train.parquet", "b/train.parquet"], {}, r"several sets \(a/train, b/train\)"),
        (["data-00000-of-00001.arrow", "data-00000-of-00002.arrow"], {}, "two saves"),
        (["train.parquet"], {"animal": [0, 7]}, "row 1 .* 7, which is not one class"),
        (["train.parquet"], {"features": None, "labels": [[0, 1], [1]]}, "row 0 .* not one class"),
        (["train.parquet"], {"features": None}, "have no labels"),
        (["train.parquet"], {"image": [{"bytes": b"<html>", "path": "x.jpg"}] * 2}, r"row 0 .*no image.*x\.jpg"),
    ],
)
def test_files_that_cannot_be_followed_say_why_and_leave_nothing(tmp_path, files, columns, message):
    for file in files:
        save(tmp_path / "set" / file, range(2), **columns)
    with pytest.raises(InputError, match=message):
        open_dataset(spec(tmp_path / "set"))
    assert not list(cache_folder().rglob("*.image"))


def test_one_of_several_columns_of_classes_can_be_named(tmp_path):
    features = FEATURES | {"size": {"names": ["small", "large"], "_type": "ClassLabel"}}
    save(tmp_path / "all.parquet", range(4), features, size=[0, 0, 0, 1])
    with pytest.raises(InputError, match=r"\(animal, size\): give --data.label"):
        open_test_set(spec(tmp_path))
    test = open_test_set(DataSpec("folder", str(tmp_path), label="size"))
    assert (test.class_names, test.images.labels.tolist()) == (("small", "large"), [0, 0, 0, 1])


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "train.parquet").write_text("version 1\noid sha256:00\nsize 9\n")
    with pytest.raises(InputError, match=r"train\.parquet .*git lfs pull"):
        open_dataset(spec(tmp_path))
