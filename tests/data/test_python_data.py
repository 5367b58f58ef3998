import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms

from robustvit.data.datamodule import ImageDataModule
from robustvit.data.eval_sets import open_python_test_set, open_test_set
from robustvit.data.loader import ImageLoader
from robustvit.data.python_data import loader_batch_size
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset, open_python_dataset
from robustvit.errors import InputError

SPEC = DataSpec("given", batch_size=8, augment=False)
IMAGES = torch.rand(40, 2, 5, 7, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(40) % 4
PAIRS = list(zip(IMAGES, LABELS.tolist(), strict=True))


class Noisy:
    """Its first pixel says which image it is, and the next three are drawn from the three generators."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.tensor([index / 64, torch.rand(()), np.random.rand(), random.random()]).view(1, 2, 2), index % 4


def rows_of(loader):
    return [tuple(image.flatten().tolist()) for images, _ in loader for image in images]


def loaders(data, validation=None, spec=SPEC):
    module = ImageDataModule(spec, open_python_dataset(data, spec, validation=validation), seed=0)
    return module.train_dataloader(), module.val_dataloader()


def swap(items):
    return {"labels": torch.tensor([y for y, _ in items]), "pixel_values": torch.stack([x for _, x in items])}


FORMS = {
    "tensors": (IMAGES, LABELS),
    "arrays": [IMAGES.double().numpy(), LABELS[:, None].numpy()],
    "TensorDataset": TensorDataset(IMAGES, LABELS.float()),
    "list": PAIRS,
    "array items": [(image.numpy(), torch.tensor([label]), "a path") for image, label in PAIRS],
    "dicts": [{"img": image, "label": np.int32(label)} for image, label in PAIRS],
    "DataLoader": DataLoader(PAIRS, 3, shuffle=True, drop_last=True),
    "collate_fn": DataLoader([pair[::-1] for pair in PAIRS], 3, collate_fn=swap),
    "DistributedSampler": DataLoader(PAIRS, sampler=torch_data.DistributedSampler(PAIRS, 2, 1)),
    "ConcatDataset": Subset(PAIRS, range(9)) + Subset(PAIRS, range(9, 40)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_unrounded_batches(form):
    test = open_python_test_set(FORMS[form])
    assert torch.equal(test.images.read(range(40), 224), IMAGES)
    assert (test.images.labels.tolist(), test.class_names) == (LABELS.tolist(), ())
    splits = open_python_dataset(FORMS[form], SPEC)
    assert (splits.shape, len(splits.train), len(splits.validation), splits.test) == ((2, 5, 7), 36, 4, None)
    for ours, theirs in zip(loaders(FORMS[form]), loaders((IMAGES, LABELS)), strict=True):
        torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)


def test_random_transforms_follow_the_seed_and_epoch_and_leave_the_callers_generators_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    train, validation = loaders(Noisy())
    first, held = rows_of(train), rows_of(validation)
    assert states() == before
    train.set_epoch(1), validation.set_epoch(1)
    second = rows_of(train)
    assert sorted(row[0] for row in first) == sorted(row[0] for row in second)
    assert len({value for row in first + second for value in row[1:]}) == 3 * 72
    assert rows_of(validation) == held

    resumed, _ = loaders(DataLoader(Noisy(), num_workers=1))
    resumed.set_epoch(1, first_batch=2)
    assert rows_of(resumed) == second[16:]
    ranks = [rows_of(ImageLoader(train.images, 8, 2, shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
    assert ranks == [first[::2], first[1::2]]


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": torch_data.SubsetRandomSampler(range(10, 30))},
        {"sampler": [*range(10, 30)] * 3},
        {"batch_sampler": [range(10, 20), range(20, 30)]},
        {"sampler": torch_data.WeightedRandomSampler([0] * 10 + [1] * 20, 20)},
    ],
)
def test_a_sampler_keeps_other_images_out_and_none_is_on_both_sides(options):
    splits = open_python_dataset(DataLoader(Subset(Noisy(), range(5, 40)), **options), SPEC)
    assert {*splits.train.ids, *splits.validation.ids} == set(map(str, range(15, 35)))
    assert set(splits.train.ids).isdisjoint(splits.validation.ids)


def test_a_weighted_sampler_sets_each_classes_share():
    sampler = torch_data.WeightedRandomSampler([7 if label == 0 else 1 for label in LABELS], 40)
    train, _ = loaders(DataLoader(TensorDataset(IMAGES, LABELS), sampler=sampler))
    counts = Counter()
    for epoch in range(30):
        train.set_epoch(epoch)
        counts.update(label for _, labels in train for label in labels.tolist())
    assert counts[0] / counts.total() == pytest.approx(0.7, abs=0.05)


def test_torchvision_sets_give_names_and_labels_without_being_decoded(tmp_path, save_classes):
    read = []
    root = save_classes(tmp_path / "all", ["ant", "bee", "cat"], count=20, size=(8, 6))
    folder = datasets.ImageFolder(root, lambda image: read.append(1) or image)
    folder.samples = folder.samples[1:]
    test = open_python_test_set(Subset(folder, range(58, -1, -1)))
    assert (test.class_names, test.images.labels.tolist()) == (("ant", "bee", "cat"), folder.targets[:0:-1])
    assert len(read) == 2 * 32
    assert torch.equal(test.images.read([0], 8)[0], transforms.ToTensor()(folder[58][0]))

    folder.target_transform = lambda label: min(label, 1)
    assert (open_python_test_set(folder).class_names, open_python_test_set(folder).images.labels.max()) == ((), 1)


def test_pillow_images_keep_grey_unless_some_have_colour():
    class Named(list):
        features = {"label": SimpleNamespace(names=["no", "yes"])}  # noqa: RUF012

    grey = [{"image": Image.new("L", (6, 5), 51), "label": 1}]
    assert open_python_test_set(grey).images.read([0]).shape == (1, 1, 5, 6)
    test = open_python_test_set(Named([*grey, {"image": Image.new("RGBA", (6, 5), (255, 0, 0, 255)), "label": 0}]))
    torch.testing.assert_close(test.images.read([0, 1])[:, :, 0, 0], torch.tensor([[0.2] * 3, [1, 0, 0]]))
    assert test.class_names == ("no", "yes")


def test_augmenting_and_resizing_match_those_of_a_named_set():
    digits = open_dataset(DataSpec(train_images=30)).train
    given = open_python_dataset(
        (digits.read(range(30), 8), digits.labels), DataSpec(size=12), validation=[(torch.zeros(3, 8, 8), 0)]
    )
    ours, theirs = (ImageLoader(images, 8, 12, shuffle=True, augment=True) for images in (given.train, digits))
    torch.testing.assert_close(list(ours), list(theirs))
    assert given.shape == (3, 12, 12)


def test_a_validation_set_is_matched_by_class_name(tmp_path, save_classes):
    root, other = save_classes(tmp_path / "all", ["ant", "bee", "cat"]), save_classes(tmp_path / "v", ["ant", "cat"], 2)
    spec = DataSpec("folder", str(root), batch_size=4)
    for validation in (other, datasets.ImageFolder(other)):
        for splits in (
            open_dataset(spec, validation=validation),
            open_python_dataset(datasets.ImageFolder(root), SPEC, validation=validation),
        ):
            ((images, labels),) = ImageDataModule(spec, splits, 0).val_dataloader()
            assert (images.shape, sorted(labels.tolist())) == ((4, 3, 16, 16), [0, 0, 2, 2])
            assert len(splits.train) == (24 if splits.test else 30)
    with pytest.raises(InputError, match="have the class bee"):
        open_python_dataset(datasets.ImageFolder(other), SPEC, validation=root)
    with pytest.raises(InputError, match=r"validation images have shape \(2, 5, 7\)"):
        open_dataset(spec, validation=PAIRS)


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


class Resampler:
    def __iter__(self):
        return iter(torch.randint(40, (40,)).tolist())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(2 * image - 1, label) for image, label in PAIRS], r"drop the Normalize.*robustvit\.wrap"),
        ([(255 * image, label) for image, label in PAIRS], "divide them by 255"),
        ([(np.zeros((8, 8, 3), np.uint8), 0)], "channels last"),
        ((torch.zeros(4, 8, 8, 1), [0] * 4), "channels last"),
        ([(torch.zeros(8, 8), 0)], r"image\[None\]"),
        (DataLoader([*PAIRS, (IMAGES[0] * torch.nan, 0)], num_workers=1), "^images contain NaN"),
        ([*PAIRS, (torch.zeros(2, 5, 5), 0)], r"item 40 .*\(2, 5, 5\).*Resize"),
        ((IMAGES, LABELS - 1), "numbered from 0"),
        ([(IMAGES[0], 0.5)], "whole numbers"),
        ([(IMAGES[0], "cat")], "not names"),
        ([(IMAGES[0], torch.eye(3)[0])], "argmax"),
        ((IMAGES, torch.eye(4)[LABELS]), "argmax"),
        ([], "empty"),
        (DataLoader(PAIRS, sampler=[]), "empty"),
        (PAIRS[:1], "too few"),
        (IMAGES, "no labels"),
        (list(IMAGES), r"\(image, label\)"),
        ([{"photo": IMAGES[0], "label": 0}], "keys photo, label"),
        ({"train": PAIRS}, "dict of train"),
        (DataLoader(Stream()), r"list\(dataset\)"),
        (DataLoader(PAIRS, sampler=Resampler()), "Resampler.*WeightedRandomSampler"),
        (None, "not a NoneType"),
    ],
)
def test_bad_data_is_refused_with_the_cure(data, message):
    with pytest.raises(InputError, match=message):
        open_python_dataset(data, SPEC)


def test_a_label_that_changes_is_refused():
    pairs = list(PAIRS)
    images = open_python_test_set(pairs).images
    pairs[3] = IMAGES[3], 0
    with pytest.raises(InputError, match="had the label 3, and now has 0"):
        images.read([3])


def test_only_a_loader_has_a_batch_size():
    assert (loader_batch_size(DataLoader(PAIRS, 3)), loader_batch_size(PAIRS)) == (3, None)


def test_a_command_cannot_open_given_data():
    for opener in (open_dataset, open_test_set):
        with pytest.raises(InputError, match=r"give --data\.name and --data\.root"):
            opener(SPEC)
