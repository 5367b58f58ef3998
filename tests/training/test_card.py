"""What a trained model remembers of its classes and its images, and which images a run then holds out."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robustvit
from robustvit.errors import InputError
from robustvit.models.card import card_of
from robustvit.models.checkpoint import read_checkpoint
from robustvit.training.setup import set_up
from tests import tiny

pytestmark = pytest.mark.slow
QUIET = {"max_epochs": 1, "accelerator": "cpu", "precision": "32-true", "enable_progress_bar": False, "logger": False}
CLASSES = ("healthy", "tumour")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_noise(root, count=25, seed=0):
    generator = np.random.default_rng(seed)
    for name in CLASSES:
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = generator.integers(256, size=(12, 12, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(Path(root, name, f"Jane_Roe_{seed}_{number}.png"))
    return root


def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 2))


def fit(model, data, /, trainer=(), **settings):
    return robustvit.fit(model, data, objective="nat", trainer=QUIET | dict(trainer), **settings)


def scored(model, *data):
    """How many images an evaluation scores, and how many it leaves out."""
    report = robustvit.evaluate(model, *data, suite="quick")
    return report.samples, report.left_out


def on_folder(root="photos", **more):
    data = {"name": "folder", "root": root, "batch_size": 16}
    return tiny.read_config(tiny.Settings(flags=(tiny.settings(objective="nat") | {"data": data} | more).items()))


def test_only_the_held_out_photos_are_scored_however_the_model_is_come_by():
    run = fit(net(), save_noise("photos"))
    loaded, pickled = robustvit.load(run.folder, model=net()), pickle.loads(pickle.dumps(run.model))
    for model in (run.model, loaded, pickled):
        assert (card_of(model).classes, card_of(model).preprocess.size) == (CLASSES, (12, 12))
        assert scored(model, "photos") == (10, 40)
    assert scored(run.model, ImageFolder("photos", ToTensor())) == (10, 40)
    assert b"Jane_Roe" not in (run.folder / "best.ckpt").read_bytes()


def test_a_dataset_gives_its_classes_and_tensors_give_none():
    dataset = ImageFolder(save_noise("photos"), ToTensor())
    assert card_of(fit(net(), dataset).model).classes == CLASSES

    seen, new = torch.rand(20, 3, 12, 12), torch.rand(6, 3, 12, 12)
    run = fit("test_resnet", (seen, torch.arange(20) % 2), model={"pretrained": False})
    assert (card_of(run.model).classes, card_of(run.model).output_count) == ((), 2)
    assert scored(run.model, torch.cat([seen, new]), torch.arange(26) % 2) == (6, 20)


def test_a_run_from_anothers_weights_holds_out_nothing_that_they_trained_on():
    save_noise("photos")
    first = set_up(on_folder()).data.dataset
    tiny.fit(on_folder(), Path("first"))
    save_noise("photos", 1, seed=1)
    later = on_folder(**{"model.pretrained": "first"})
    second = set_up(later).data.dataset
    assert set(first.test.ids) <= set(second.test.ids)
    assert set(first.train.ids).isdisjoint([*second.test.ids, *second.validation.ids])

    # On other photos, the first run's still count as seen.
    run = tiny.fit(on_folder(save_noise("others", seed=2), **{"model.pretrained": "first"}))
    assert scored(robustvit.load(run), "photos") == (12, 40)


def test_a_model_that_is_fitted_twice_remembers_both_runs():
    model, labels = net(), torch.arange(20) % 2
    first, second, new = torch.rand(3, 20, 3, 12, 12)
    for images in (first, second):
        fit(model, (images, labels))
    assert scored(model, torch.cat([first, second, new]), labels.repeat(3)) == (20, 40)


def test_copies_do_not_validate_what_was_trained_on_and_such_a_run_resumes():
    for file in list(Path(save_noise("photos", 50)).rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
    settings = {"data": {"augment": False}, "optimizer": {"lr": 0.03}, "out": "run"}
    trainer = {"max_epochs": 40, "check_val_every_n_epoch": 40}
    run = fit(net(), "photos", trainer, **settings)
    # The labels are random, so only a copy of a training image can be known.
    assert tiny.metrics(run.folder, "train/epoch_loss")[-1] < 0.1
    assert tiny.metrics(run.folder, "val/clean_accuracy")[-1] < 0.8

    seen = card_of(run.model).seen
    again = fit(net(), "photos", trainer | {"max_epochs": 41}, ckpt_path="last", **settings)
    assert card_of(again.model).seen == read_checkpoint(run.folder / "last.ckpt").card.seen == seen


def test_the_framing_is_known_without_the_images():
    save_noise("photos")
    run = tiny.fit(on_folder(**{"data.size": 16}))
    shutil.rmtree("photos")
    preprocess = card_of(robustvit.load(run)).preprocess
    assert (preprocess.native_size, preprocess.size, preprocess.crop_fraction) == (12, (16, 16), 1)


@pytest.mark.parametrize("change", ["removed", "repainted"])
def test_a_resume_on_other_training_images_is_refused(change):
    save_noise("photos/train"), save_noise("photos/test", 4, seed=1)
    run, photo = tiny.fit(on_folder(**{"trainer.max_epochs": 1})), Path("photos/train/tumour/Jane_Roe_0_3.png")
    photo.unlink()
    if change == "repainted":
        Image.new("RGB", (12, 12), "red").save(photo)
    with pytest.raises(InputError, match="have changed since"):
        tiny.fit(on_folder(), run, run / "last.ckpt")


def test_a_resume_keeps_the_runs_own_ways_of_reading_a_folder():
    """As those of earlier releases were: `eval` was no part then, and every photo was mirrored."""
    save_noise("photos/train", 5), save_noise("photos/eval", 5, seed=1)
    ways = {"data.exact_folder_names": True, "data.find_copies": False, "data.flip": True, "trainer.max_epochs": 1}
    run = tiny.fit(on_folder(**ways))
    before = read_checkpoint(run / "last.ckpt")
    tiny.fit(on_folder(), run, run / "last.ckpt")
    after = read_checkpoint(run / "last.ckpt")
    assert (after.step, after.data, after.images, after.card) == (2, before.data, before.images, before.card)
    with pytest.raises(InputError, match=r"its data\.flip is True"):
        tiny.fit(on_folder(**{"data.flip": False}), run, run / "last.ckpt")
