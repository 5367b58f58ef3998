import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from robustvit.data.eval_sets import open_test_set
from robustvit.data.known import known_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = np.array([9, 3, 0] * 4)


@pytest.fixture
def save_layout(save_cifar_pickle):
    def save(folder, layout, name):
        fine = name == "cifar100"
        folder.mkdir(parents=True)
        for part, stem in {
            "train": "train" if fine else "data_batch_1",
            "test": "test" if fine else "test_batch",
        }.items():
            if layout == "pickle":
                save_cifar_pickle(folder / stem, PIXELS, LABELS, "fine_labels" if fine else "labels")
            elif layout == "binary":
                heads = [np.ones(12), LABELS] if fine else [LABELS]
                records = np.column_stack([*heads, PIXELS.transpose(0, 3, 1, 2).reshape(12, -1)])
                records.astype(np.uint8).tofile(folder / f"{stem}.bin")
            elif layout == "parquet":
                cells = [{"bytes": png(pixels), "path": None} for pixels in PIXELS]
                table = pyarrow.table({"img": cells, "fine_label" if fine else "label": LABELS})
                parquet.write_table(table, folder / f"{part}-00000-of-00001.parquet")
            else:
                for index, label in enumerate(LABELS):
                    place = folder / part / (str(label) if layout == "numbered" else known_set(name).class_names[label])
                    place.mkdir(parents=True, exist_ok=True)
                    (place / f"{index}.png").write_bytes(png(PIXELS[index]))

    return save


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def labelled(images):
    pixels = (images.read(range(len(images)), 32) * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return {(image.tobytes(), label) for image, label in zip(pixels, images.labels, strict=True)}


EXPECTED = {(image.tobytes(), label) for image, label in zip(PIXELS, LABELS, strict=True)}


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
@pytest.mark.parametrize("layout", ["pickle", "binary", "parquet", "named", "numbered"])
def test_every_layout_gives_the_same_images_and_labels(tmp_path, save_layout, name, layout):
    save_layout(tmp_path / name, layout, name)
    dataset = open_dataset(DataSpec(name, str(tmp_path)))
    assert labelled(dataset.test) == labelled(dataset.train) | labelled(dataset.validation) == EXPECTED
    assert dataset.class_names[3] == {"cifar10": "cat", "cifar100": "bear"}[name]
    assert (len(dataset.class_names), dataset.native_size) == (int(name[5:]), 32)


@pytest.mark.parametrize(
    "root", ["~/sets", "~/sets/", "~/sets/cifar-10-batches-py/", "~/packed", "~/packed/cifar-10-python.tar.gz"]
)
def test_roots_as_users_type_them(tmp_path, save_layout, monkeypatch, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_layout(tmp_path / "sets/cifar-10-batches-py", "pickle", "cifar10")
    shutil.make_archive(tmp_path / "packed/cifar-10-python", "gztar", tmp_path / "sets")
    assert labelled(open_dataset(DataSpec("CIFAR-10", root)).test) == EXPECTED
    assert len(list((tmp_path / "packed").iterdir())) == 1


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_lone_test_batch_can_be_scored_but_not_trained_on(tmp_path, save_cifar_pickle, protocol):
    save_cifar_pickle(tmp_path / "test_batch", PIXELS, LABELS, protocol=protocol)
    assert labelled(open_test_set(DataSpec("cifar10", str(tmp_path / "test_batch"))).images) == EXPECTED
    with pytest.raises(InputError, match="holds no training images"):
        open_dataset(DataSpec("cifar10", str(tmp_path)))
    assert "test images stand in" in open_dataset(DataSpec("cifar10", str(tmp_path), stand_ins=True)).note


@pytest.mark.parametrize("layout", ["pickle", "binary", "parquet", "archive"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_file_is_named(tmp_path, save_layout, layout, kept):
    root = tmp_path / "set"
    save_layout(root, layout.replace("archive", "pickle"), "cifar10")
    path = next(root.glob("test*"))
    if layout == "archive":
        root = path = Path(shutil.make_archive(tmp_path / "cifar-10-python", "gztar", root))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^\S+{path.name} is truncated.*$"):
        open_dataset(DataSpec("cifar10", str(root)))


def test_labels_out_of_range_are_refused(tmp_path, save_cifar_pickle):
    save_cifar_pickle(tmp_path / "test_batch", PIXELS, LABELS + 1)
    with pytest.raises(InputError, match="not all from 0 to 9"):
        open_test_set(DataSpec("cifar10", str(tmp_path)))


def test_a_pickle_cannot_run_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": Toucher()}))
    with pytest.raises(InputError, match="asks to run pathlib"):
        open_test_set(DataSpec("cifar10", str(tmp_path)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_real_pngs_are_in_the_real_test_batch_with_the_same_labels(real_data):
    batch, files = (open_test_set(DataSpec("cifar10", str(real_data / place))).images for place in ("", "samples"))
    assert np.bincount(batch.labels).tolist() == [1000] * 10
    assert labelled(files.sample(100, seed=0)) < labelled(batch)
