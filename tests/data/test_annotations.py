import shutil

import numpy as np
import pytest
from scipy.io import savemat

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError

# Tench, kit fox and toilet tissue: ImageNet's classes 0, 278 and 999.
WNIDS = {
    "ILSVRC2012_val_00000001": "n15075141",
    "ILSVRC2012_val_00000002": "n01440764",
    "ILSVRC2012_val_00000003": "n02119789",
}


def labels_by_name(images):
    return {name.rpartition("/")[2]: label for name, label in zip(images.ids, images.labels, strict=True)}


@pytest.mark.parametrize("layout", ["sorted", "kaggle", "spreadsheet", "devkit", "packed devkit"])
@pytest.mark.slow
def test_imagenets_val_alone_has_the_same_labels_in_every_layout(tmp_path, save_image, layout):
    val = tmp_path / ("ILSVRC/Data/CLS-LOC/val" if layout == "kaggle" else "val")
    for name, wnid in WNIDS.items():
        save_image(val / (wnid if layout == "sorted" else "") / f"{name}.JPEG")
    if layout == "kaggle":
        rows = "".join(f"{name},{wnid} 1 2 3 4 \n" for name, wnid in WNIDS.items())
        (tmp_path / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + rows)
    elif layout == "spreadsheet":
        rows = "".join(f'"{name}";"{wnid} 1 2 3 4"\r\n' for name, wnid in WNIDS.items())
        (tmp_path / "LOC_val_solution.csv").write_text(rows, encoding="utf-8-sig")
    elif "devkit" in layout:
        devkit = tmp_path / "ILSVRC2012_devkit_t12"
        (devkit / "data").mkdir(parents=True)
        synsets = np.array(
            [(1, "n02119789"), (2, "n15075141"), (3, "n01440764")], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
        )
        savemat(devkit / "data/meta.mat", {"synsets": synsets})
        (devkit / "data/ILSVRC2012_validation_ground_truth.txt").write_text("2\n3\n1\n")
        if layout == "packed devkit":
            shutil.make_archive(devkit, "gztar", devkit)
            shutil.rmtree(devkit)
    for root in (tmp_path, val):
        test = open_test_set(DataSpec("imagenet", str(root)))
        assert labels_by_name(test.images) == {
            f"{name}.JPEG": label for name, label in zip(WNIDS, [999, 0, 278], strict=True)
        }
        assert (len(test.class_names), test.native_size) == (1000, 224)


@pytest.fixture
def tiny(tmp_path, save_image, save_classes):
    root = tmp_path / "tiny-imagenet-200"
    save_classes(root / "train", ["n00000002/images", "n00000001/images"], count=3, size=(64, 64))
    for name in ("val/images/val_0.JPEG", "val/images/val_1.JPEG", "test/images/test_0.JPEG"):
        save_image(root / name, (64, 64), "L")
    (root / "wnids.txt").write_text("n00000002\nn00000001\n")
    (root / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn00000002\t0\t1\t2\t3\nval_1.JPEG\tn00000001\t0\t1\t2\t3\n"
    )
    return root


def test_tiny_imagenet_reads_the_same_before_and_after_its_val_is_sorted(tiny):
    spec = DataSpec("tiny-imagenet", str(tiny.parent))
    before = open_dataset(spec)
    for name, wnid in {"val_0.JPEG": "n00000002", "val_1.JPEG": "n00000001"}.items():
        (tiny / "val" / wnid).mkdir()
        (tiny / "val/images" / name).rename(tiny / "val" / wnid / name)
    for dataset in (before, open_dataset(spec)):
        assert labels_by_name(dataset.test) == {"val_0.JPEG": 1, "val_1.JPEG": 0}
        assert (dataset.class_names, dataset.native_size) == (("n00000001", "n00000002"), 64)


def test_missing_labels_are_refused(tiny):
    spec = DataSpec("tiny_imagenet", str(tiny))
    (tiny / "val/val_annotations.txt").write_text("val_0.JPEG\tn00000002\n")
    with pytest.raises(InputError, match=r"val_annotations\.txt has no label for the image 'val_1'"):
        open_test_set(spec)
    (tiny / "val/val_annotations.txt").unlink()
    with pytest.raises(InputError, match=r"no class folders.*val_annotations\.txt"):
        open_test_set(spec)
