"""No score comes from an image that the weights have seen, and a sample estimates the whole."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robustvit
from robustvit import InputError, Linf
from robustvit.commands import main
from robustvit.results.certificate import read_certificate
from robustvit.results.store import read_report, read_rows


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 3))


def write_noise(root, counts, seed):
    generator = np.random.default_rng(seed)
    for name, count in counts.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(root / name / f"{number}.png")
    return root


def fit(data, out):
    settings = {"trainer": {"max_steps": 1, "accelerator": "cpu"}, "wandb": {"mode": "disabled"}}
    return robustvit.fit(network(), data, out=out, **settings)


def quick(model, data, **options):
    return robustvit.evaluate(model, data, suite="quick", **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on 30 images with no test folder, of which it held 6 out."""
    folder = tmp_path_factory.mktemp("scored")
    photos = write_noise(folder / "photos", dict.fromkeys("abc", 10), 0)
    return fit(photos, folder / "run"), photos


@pytest.fixture(autouse=True)
def _factory(monkeypatch):
    monkeypatch.setattr(nn, "three_classes", network, raising=False)


def test_a_runs_own_folder_is_scored_on_its_held_out_images_by_every_way_in(trained, tmp_path, capsys):
    run, photos = trained
    for model in (run.model, robustvit.load(run.folder, model=network())):
        for data in (photos, ImageFolder(photos, ToTensor())):
            results = quick(model, data), robustvit.certify(model, data, draws=10, attack=False)
            assert [(each.samples, each.left_out) for each in results] == [(6, 24)] * 2

    flags = [f"--checkpoint={run.folder}", "--model.factory=torch.nn.three_classes", f"--out={tmp_path}"]
    main(["evaluate", *flags, "--suite=quick"])
    main(["certify", *flags, "--sigma=0.1", "--draws=10", "--attack=false"])
    assert read_report(tmp_path).left_out == read_certificate(tmp_path).left_out == 24
    assert capsys.readouterr().out.count("24 of the images were left out") == 2
    files = ImageFolder(photos, ToTensor())
    scored = {files.samples[position][0] for position in quick(run.model, files).positions}
    assert scored == {str(photos / row.id) for row in read_rows(tmp_path)}


def test_a_mask_for_each_image_stays_with_its_image(trained):
    run, photos = trained
    images, labels = torch.utils.data.default_collate(list(ImageFolder(photos, ToTensor())))
    mask = torch.rand(30, 1, 8, 8) < 0.5
    report = robustvit.evaluate(run.model, images, labels, threat=Linf(0.2, mask=mask), suite="quick")
    changed = (report.adversarial != images[report.positions]).any(1, keepdim=True)
    assert changed.any()
    assert not (changed & ~mask[report.positions]).any()


def test_a_run_keeps_its_classes_where_a_folder_lacks_one(trained, tmp_path):
    run, _ = trained
    files = ImageFolder(write_noise(tmp_path, dict.fromkeys("ac", 10), 1), ToTensor())
    right = [run.model(image[None]).argmax().item() == 2 * label for image, label in files]
    for model in (run.model, robustvit.load(run.folder, model=network())):
        assert quick(model, files).clean_accuracy == np.mean(right)
        assert robustvit.certify(model, files, draws=10, attack=False).plain_accuracy == np.mean(right)


def test_copies_of_training_images_are_left_out_of_a_test_folder_and_a_copy_of_them_all_is_refused(tmp_path):
    train = write_noise(tmp_path / "set/train", dict.fromkeys("abc", 10), 0)
    test = write_noise(tmp_path / "set/test", dict.fromkeys("abc", 2), 1)
    for number in range(4):
        shutil.copy(train / f"a/{number}.png", test / f"a/copy {number}.png")
    run = fit(tmp_path / "set", tmp_path / "run")
    for model in (run.model, network()):
        report = quick(model, tmp_path / "set")
        assert (report.samples, report.left_out) == (6, 4)
    with pytest.raises(InputError, match="trained or validated on all 30"):
        quick(run.model, shutil.copytree(train, tmp_path / "elsewhere"))


@pytest.mark.parametrize(
    ("flags", "sampling", "expected"),
    [
        ([], "all", 0.9),
        (["--samples=20"], "stratified", 0.9),
        (["--samples=8", "--sampling=balanced"], "balanced", 0.5),
    ],
)
def test_a_sample_has_each_classs_share(tmp_path, monkeypatch, flags, sampling, expected):
    constant = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
    constant[1].load_state_dict({"weight": torch.zeros(2, 192), "bias": torch.tensor([1.0, 0])})
    monkeypatch.setattr(nn, "constant", lambda: constant, raising=False)
    root = write_noise(tmp_path / "set", {"common": 36, "rare": 4}, 0)
    flags = [*flags, "--model.factory=torch.nn.constant", "--data.name=folder", f"--data.root={root}"]
    main(["evaluate", *flags, f"--out={tmp_path}", "--suite=quick"])
    main(["certify", *flags, f"--out={tmp_path}", "--sigma=0.1", "--draws=10", "--attack=false"])
    report, certificate = read_report(tmp_path), read_certificate(tmp_path)
    assert (report.sampling, report.clean_accuracy) == (certificate.sampling, certificate.plain_accuracy)
    assert (report.sampling, report.clean_accuracy) == (sampling, expected)
