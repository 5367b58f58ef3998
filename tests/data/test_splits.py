"""No part leaks into another, and no image that a model has seen is scored, in any layout."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from robustvit.data import extra, partition
from robustvit.data.datamodule import ImageDataModule
from robustvit.data.eval_sets import open_python_test_set, open_test_set
from robustvit.data.holdout import hold_out
from robustvit.data.images import ArrayImages
from robustvit.data.spec import DataSpec
from robustvit.data.splits import find_seen, open_dataset, open_python_dataset
from robustvit.errors import InputError
from robustvit.imaging.seen import NOTHING_SEEN, SeenImages

PYTHON = DataSpec("given")
ALL_SEEN = "trained or validated on all"


def folder(root, **settings):
    return DataSpec("folder", str(root), **settings)


def stored(seen):
    return SeenImages.from_plain(json.loads(json.dumps(seen.to_plain())))


def names(images):
    return set(images.ids)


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
    """Photos with no parts, and a run on them."""
    root = save_classes(tmp_path / "pets", count=25, size=(48, 36))
    return root, open_dataset(folder(root, split_seed=7))


def scored(data, splits):
    if isinstance(data, Path):
        return open_test_set(folder(data), stored(splits.seen))
    return open_python_test_set(data, seen=stored(splits.seen))


def test_a_run_is_scored_on_the_images_that_it_held_out(trained, caplog):
    root, splits = trained
    test = scored(root.rename(root.with_name("moved")), splits)
    assert (names(test.images), test.left_out, caplog.messages) == (names(splits.test), 40, [])
    everything = open_test_set(folder(root.with_name("moved"))).images
    assert everything.subset(test.kept).ids == test.images.ids


def test_its_own_test_images_alone_are_scored_whatever_was_added_or_removed(trained, save_classes):
    root, splits = trained
    save_classes(root, ["ant", "cat/more"], count=2)
    removed, overwritten, moved, *others = sorted(splits.test.ids)
    (root / removed).unlink()
    (root / splits.train.ids[0]).replace(root / overwritten)
    (root / moved).rename(root / "dog/moved.png")
    test = scored(root, splits)
    assert names(test.images) == {"dog/moved.png", *others}
    assert test.class_names[test.images.labels[test.images.ids.index("dog/moved.png")]] == "dog"
    assert [warning[:20] for warning in test.warnings] == ["2 of the run's 10 te", "4 images that the ru"]


@pytest.mark.parametrize("size", [(48, 36), (96, 72), (32, 32)])
@pytest.mark.slow
def test_a_folder_that_was_resized_and_saved_anew_keeps_its_split(trained, size):
    root, splits = trained
    for path in list(root.rglob("*.png")):
        Image.open(path).resize(size).save(path.with_name(f"new {path.stem}.jpg"))
        path.unlink()
    assert {name.replace("new ", "")[:-4] for name in scored(root, splits).images.ids} == {
        name[:-4] for name in splits.test.ids
    }


def test_another_folder_is_scored_without_its_copies_of_seen_images(trained, tmp_path, save_image):
    root, splits = trained
    save_image(tmp_path / "new/dog/0.png")
    shutil.copy(root / splits.validation.ids[0], tmp_path / "new/dog/copy.png")
    assert scored(tmp_path / "new", splits).images.ids == ["dog/0.png"]
    (tmp_path / "new/dog/0.png").unlink()
    with pytest.raises(InputError, match=ALL_SEEN):
        scored(tmp_path / "new", splits)


TRANSFORMS = {
    "plain": [],
    "resized": [transforms.Resize((24, 24))],
    "cropped": [transforms.Resize(256), transforms.CenterCrop(224)],
    "random": [transforms.RandomResizedCrop(16), transforms.RandomHorizontalFlip()],
}


class Photos:
    """A user's own Dataset, which shows no file."""

    def __init__(self, source, transform):
        self.items, self.transform = list(datasets.ImageFolder(source)), transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.transform(self.items[index][0]), self.items[index][1]


def as_tensors(source, transform):
    return next(iter(DataLoader(datasets.ImageFolder(source, transform), 100)))


@pytest.mark.parametrize(
    ("form", "transform"),
    [
        pair
        for pair in product([datasets.ImageFolder, Photos, as_tensors], TRANSFORMS)
        if pair != (as_tensors, "random")
    ],
)
@pytest.mark.slow
def test_files_are_known_again_in_python_and_the_reverse(trained, form, transform):
    root, splits = trained
    data = form(root, transforms.Compose([*TRANSFORMS[transform], transforms.ToTensor()]))
    test = open_python_test_set(data, seen=splits.seen)
    assert (names(open_test_set(folder(root)).images.subset(test.kept)), test.left_out) == (names(splits.test), 40)
    with pytest.raises(InputError, match=ALL_SEEN):
        scored(root, open_python_dataset(data, PYTHON))


@pytest.mark.slow
def test_subsets_of_one_dataset_are_told_apart(trained):
    data = datasets.ImageFolder(trained[0], transforms.Compose([*TRANSFORMS["random"], transforms.ToTensor()]))
    seen = open_python_dataset(Subset(data, range(10)) + Subset(data, range(20, 50)), PYTHON).seen
    assert open_python_test_set(data, seen=seen).kept.tolist() == list(range(10, 20))


@pytest.mark.parametrize("added", [1, 40])
@pytest.mark.slow
def test_a_run_from_earlier_weights_inherits_their_parts(trained, save_classes, added):
    root, first = trained
    save_classes(root, ["cat/new"], count=added, size=(48, 36))
    second = open_dataset(folder(root), earlier=stored(first.seen))
    assert names(first.test) <= names(second.test)
    assert names(first.train).isdisjoint(names(second.validation) | names(second.test))
    assert names(first.validation).isdisjoint(names(second.test))
    assert names(scored(root, second).images) == names(second.test)
    resumed = open_dataset(folder(root), earlier=stored(second.seen))
    assert (resumed.train.ids, resumed.validation.ids) == (second.train.ids, second.validation.ids)
    assert (resumed.seen, resumed.new_images) == (second.seen, 0)
    assert second.new_images > 0 or added == 1


def test_what_an_earlier_run_saw_stays_seen(trained, tmp_path, save_classes):
    root, first = trained
    second = open_dataset(folder(save_classes(tmp_path / "other")), earlier=first.seen)
    assert names(scored(root, second).images) == names(first.test)
    third = open_python_dataset(datasets.ImageFolder(root), PYTHON, earlier=first.seen)
    with pytest.raises(InputError, match=ALL_SEEN):
        scored(root, third)


@pytest.mark.slow
def test_a_known_set_inherits_too_and_keeps_its_official_parts():
    first = open_dataset(DataSpec())
    same, other = (open_dataset(DataSpec(split_seed=seed), earlier=first.seen) for seed in (0, 1))
    assert (same.train.ids, same.validation.ids, same.test.ids) == (
        first.train.ids,
        first.validation.ids,
        first.test.ids,
    )
    assert names(other.validation) <= names(first.validation)
    assert len(open_test_set(DataSpec(), other.seen).images) == 360
    as_python = [(part.read(range(len(part)), 24), part.labels) for part in (first.train, first.test)]
    with pytest.raises(InputError, match=ALL_SEEN):
        open_python_test_set(*as_python[0], first.seen)
    assert open_python_test_set(*as_python[1], first.seen).left_out == 0
    cheating = open_python_dataset((as_python[1][0][:100], as_python[1][1][:100]), PYTHON)
    assert open_test_set(DataSpec(), cheating.seen).left_out == 100


@pytest.fixture
def own_split(tmp_path, save_classes):
    return save_classes(tmp_path / "set", map("/".join, product(["train", "val", "test"], ["cat", "dog"])), count=3)


@pytest.mark.parametrize(("original", "copy"), [("train", "test"), ("train", "val"), ("val", "test")])
def test_copies_across_a_users_own_split_are_left_out(own_split, caplog, original, copy):
    shutil.copytree(own_split / original / "cat", own_split / copy / "cat/more")
    splits = open_dataset(folder(own_split))
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (6, 6, 6)
    assert "3 of the 9" in caplog.text
    for seen in (splits.seen, SeenImages()):
        test = open_test_set(folder(own_split), seen)
        assert (test.images.ids, test.left_out) == (splits.test.ids, 3 if copy == "test" else 0)


def test_a_copy_of_the_training_folder_gives_no_figure(own_split, tmp_path):
    copy = shutil.copytree(own_split / "train", tmp_path / "copy")
    for seen in (open_dataset(folder(own_split)).seen, find_seen(folder(own_split))):
        with pytest.raises(InputError, match=ALL_SEEN):
            open_test_set(folder(copy), seen)
    assert not find_seen(folder(tmp_path / "gone"))
    assert not find_seen(DataSpec("cifar10"))


def test_validation_images_that_are_trained_on_are_left_out_or_refused(own_split):
    both = [datasets.ImageFolder(own_split / part) for part in ("train", "val")]
    splits = open_python_dataset(both[0], PYTHON, validation=both[0] + both[1])
    assert sorted(splits.validation.rows) == list(range(6, 12))
    with pytest.raises(InputError, match="no image is left to validate on"):
        open_dataset(folder(own_split), validation=own_split / "train")


def test_a_training_folder_that_no_record_covers_gets_a_warning(own_split):
    assert "these are training images" in open_test_set(folder(own_split / "train")).warnings[0]


def test_a_damaged_file_stops_training_at_once_and_no_evaluation(own_split):
    path = own_split / "train/cat/0.png"
    path.write_bytes(path.read_bytes()[:100])
    assert len(open_test_set(folder(own_split)).images) == 6
    with pytest.raises(InputError, match=r"0\.png cannot be read"):
        open_dataset(folder(own_split))


def save_layout(layout, root, shots):
    """Of (place, image) pairs. Returns the data, and the place of each id."""
    files = [f"{place % 2}/{place}/{row}.png" for row, (place, _) in enumerate(shots)]
    for file, (_, image) in zip(files, shots, strict=True):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / file)
    rows = [{"file": file, "label": place % 2, "place": place} for file, (place, _) in zip(files, shots, strict=True)]
    places = {key: row["place"] for at, row in enumerate(rows) for key in (row["file"], str(at), f"train/{at}.image")}
    if layout == "csv":
        (root / "all.csv").write_text(
            "file,label,place\n" + "".join("{file},{label},{place}\n".format(**row) for row in rows)
        )
        return root / "all.csv", places
    if layout == "parquet":
        cells = [row | {"image": {"bytes": (root / row["file"]).read_bytes()}} for row in rows]
        parquet.write_table(pyarrow.Table.from_pylist(cells), root / "all.parquet")
        return root / "all.parquet", places
    if layout == "python":
        return [row | {"image": image} for row, (_, image) in zip(rows, shots, strict=True)], places
    if layout == "tensors":
        pixels = torch.stack([transforms.functional.to_tensor(image) for _, image in shots])
        return (pixels, [row["label"] for row in rows]), places
    return root, places


LAYOUTS = ["folders", "csv", "parquet", "python", "tensors"]


def opened(data, earlier=NOTHING_SEEN, **settings):
    if isinstance(data, Path):
        return open_dataset(folder(data, **settings), earlier=earlier)
    return open_python_dataset(data, replace(PYTHON, **settings), earlier=earlier)


@pytest.mark.parametrize(
    ("layout", "tie"), [pair for pair in product(LAYOUTS, ["copy", "shot", "group"]) if pair != ("tensors", "group")]
)
@pytest.mark.slow
def test_copies_near_copies_and_groups_stay_in_one_part(tmp_path, picture, layout, tie):
    noise = np.random.default_rng(0).integers(-3, 4, (30, 3, 16, 16, 3))
    variants = {
        "copy": lambda base, _: base,
        "shot": lambda base, noise: Image.fromarray((np.asarray(base) + noise).clip(0, 255).astype(np.uint8)),
        "group": lambda *_: picture(),
    }
    bases = [picture() for _ in noise]
    shots = [(place, variants[tie](base, each)) for place, base in enumerate(bases) for each in noise[place]]
    data, places = save_layout(layout, tmp_path / "set", shots)
    group = {"folders": "folder"}.get(layout, "place") if tie == "group" else None
    splits = opened(data, group=group)
    parts = [{places[name] for name in part.ids} for part in (splits.train, splits.validation, splits.test) if part]
    assert [len(part) for part in parts] == ([27, 3] if splits.test is None else [21, 3, 6])
    assert len(set().union(*parts)) == 30

    # A new image of a place that was trained on, and one of a new place.
    place = min(parts[0])
    new, places = save_layout(
        layout, tmp_path / "new", [(place, variants[tie](bases[place], -noise[0, 0])), (31, picture())]
    )
    test = scored(new, splits)
    assert ([places[name] for name in test.images.ids], test.left_out) == ([31], 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_more_image_moves_no_trained_image_out_of_training(tmp_path, picture, layout):
    shots = [(place, picture()) for place in range(41)]
    before, places = save_layout(layout, tmp_path / "before", shots[1:])
    first = opened(before)
    trained = {places[name] for name in first.train.ids}
    after, places = save_layout(layout, tmp_path / "after", shots)
    second = opened(after, first.seen)
    assert trained.isdisjoint(places[name] for part in (second.validation, second.test) if part for name in part.ids)
    assert {places[name] for name in scored(after, first).images.ids} == (
        {0} if first.test is None else {places[name] for name in second.test.ids}
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("flip", [None, True])
def test_a_users_images_are_mirrored_only_on_request(tmp_path, layout, flip):
    noise = np.random.default_rng(0).integers(100, size=(20, 16, 16, 3), dtype=np.uint8)
    noise[:, :, :8] += 150
    splits = opened(save_layout(layout, tmp_path, list(enumerate(map(Image.fromarray, noise))))[0], flip=flip)
    ((pixels, _),) = ImageDataModule(DataSpec(backend="torch"), splits, seed=0).train_dataloader()
    assert (pixels[..., :8].sum((1, 2, 3)) < pixels[..., 8:].sum((1, 2, 3))).any() == bool(flip)


@pytest.mark.parametrize("layout", ["folders", "csv", "parquet"])
def test_a_group_that_is_named_only_at_evaluation_is_left_out_too(tmp_path, picture, layout):
    data, places = save_layout(layout, tmp_path, [(max(0, place), picture()) for place in range(-15, 15)])
    splits = opened(data)
    assert 0 in {places[name] for name in splits.test.ids} & {places[name] for name in splits.train.ids}
    test = open_test_set(folder(data, group="folder" if layout == "folders" else "place"), splits.seen)
    assert {places[name] for name in test.images.ids} == {places[name] for name in splits.test.ids} - {0}
    assert "did not record these groups" in test.assumptions[0]


def test_a_group_across_a_users_own_split_is_left_out(own_split, save_classes, caplog):
    save_classes(own_split, ["train/cat/Ann", "test/dog/Ann", "test/dog/Bo"], count=1)
    grouped = folder(own_split, group="folder")
    for seen in (open_dataset(grouped).seen, open_dataset(folder(own_split)).seen, NOTHING_SEEN):
        test = open_test_set(grouped, seen)
        assert (len(test.images), test.left_out, "test/dog/Ann/0.png" in test.images.ids) == (7, 1, False)
    assert "6 images give no folder" in caplog.text


@pytest.mark.parametrize(("repeated", "scored_count"), [(1, 40), (30, 10)])
def test_a_published_test_set_stays_whole_unless_it_is_full_of_copies(
    tmp_path, picture, save_cifar_pickle, repeated, scored_count
):
    pixels = np.stack([picture((32, 32)) for _ in range(80)])
    save_cifar_pickle(tmp_path / "set/data_batch_1", pixels[:40], np.arange(40) % 2)
    save_cifar_pickle(tmp_path / "set/test_batch", pixels[40 - repeated :][:40], np.arange(40) % 2)
    spec = DataSpec("cifar10", shutil.make_archive(str(tmp_path / "cifar-10-python"), "gztar", tmp_path / "set"))
    seen = open_dataset(spec).seen
    assert len(open_test_set(spec, seen).images) == scored_count
    assert len(open_test_set(spec, open_dataset(replace(spec, find_copies=True)).seen).images) == 40 - repeated
    files, _ = save_layout("folders", tmp_path / "files", list(enumerate(map(Image.fromarray, pixels[:41]))))
    assert open_test_set(folder(files), seen).images.ids == ["0/40/40.png"]


def test_a_known_set_with_no_test_part_keeps_copies_together(tmp_path, save_classes):
    shutil.copytree(save_classes(tmp_path, size=(32, 32)) / "cat", tmp_path / "dog/again")
    splits = open_dataset(DataSpec("cifar10", str(tmp_path)))
    assert set(splits.train.checksums()).isdisjoint(splits.validation.checksums() + splits.test.checksums())


def test_a_group_that_the_images_do_not_give_is_refused_or_assumed(own_split, tmp_path, picture):
    for opener in (open_dataset, open_test_set):
        with pytest.raises(InputError, match="no 'patient' for data"):
            opener(folder(own_split, group="patient"))
    table, _ = save_layout("csv", tmp_path / "places", [(place, picture()) for place in range(10)])
    (assumption,) = scored(own_split, open_dataset(folder(table, group="place"))).assumptions
    assert "do not give their place" in assumption


def test_a_set_of_nothing_but_copies_is_refused_with_the_way_out():
    data = torch.arange(20).remainder(2).view(20, 1, 1, 1).float(), torch.arange(20) % 2
    with pytest.raises(InputError, match="find_copies=false"):
        open_python_dataset(data, PYTHON)
    splits = open_python_dataset(data, replace(PYTHON, find_copies=False))
    assert len(splits.validation) == 2
    with pytest.raises(InputError, match=ALL_SEEN):
        open_python_test_set(*data, splits.seen)


def test_a_set_without_copies_is_dealt_by_position(trained):
    root, splits = trained
    plain = open_dataset(folder(root, split_seed=7, find_copies=False))
    assert (splits.train.ids, splits.validation.ids, splits.test.ids) == (
        plain.train.ids,
        plain.validation.ids,
        plain.test.ids,
    )


@pytest.mark.parametrize("most_recorded", [100, 4])
def test_images_in_extra_are_not_held_out(tmp_path, monkeypatch, most_recorded):
    monkeypatch.setattr(extra, "MOST_RECORDED", most_recorded)
    plain = open_dataset(DataSpec())
    pixels = np.concatenate([plain.test.array[:7], plain.validation.array[:3]])
    np.savez(tmp_path / "extra.npz", image=pixels, label=np.zeros(10, int))
    splits = open_dataset(DataSpec(extra=str(tmp_path / "extra.npz")))
    assert names(splits.validation).isdisjoint(plain.validation.ids[:3])
    assert open_test_set(DataSpec(), splits.seen).images.ids == plain.test.ids[7:]


@pytest.mark.slow
def test_a_huge_known_set_is_recorded_without_being_decoded(tmp_path, save_classes, monkeypatch):
    root = save_classes(tmp_path / "imagenet", ["train/n01440764", "train/n01443537", "val/n01440764"], count=10)
    monkeypatch.setattr(partition, "MOST_DECODED", 10)
    monkeypatch.setattr(Image.Image, "convert", lambda *_: pytest.fail("an image was decoded"))
    spec = DataSpec("imagenet", str(root))
    seen = open_dataset(spec).seen
    assert (len(seen.trained.hashes), seen.trained.sketches) == (8 * 18, b"")
    assert len(open_test_set(spec, seen).images) == 10
    with pytest.raises(InputError, match=ALL_SEEN):
        open_test_set(folder(shutil.copytree(root / "train", tmp_path / "copy")), seen)


def test_the_record_is_small_and_names_nothing(tmp_path, save_classes):
    root = save_classes(tmp_path, ["tumour/Jane_Roe", "healthy/John_Doe", "healthy/Ann_Poe", "tumour/Al"], count=10)
    plain = json.dumps(open_dataset(folder(root, group="folder")).seen.to_plain())
    assert not any(word in plain for word in ("tumour", "Jane", "png"))
    assert len(plain) < 50 * 40


def test_a_newer_record_is_refused():
    with pytest.raises(InputError, match="has format 3, and this robustvit reads 2"):
        SeenImages.from_plain(SeenImages().to_plain() | {"format": 3})


def test_known_sets_are_mirrored_unless_told_not_to():
    flips = [open_dataset(DataSpec("cifar10", stand_ins=True, flip=flip)).flip for flip in (None, False)]
    assert flips == [True, False]
