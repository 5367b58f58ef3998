"""Certificates on linear models, where smoothing changes no answer and the true radius is known."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

import robustvit
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.evaluation import certification, smoothing
from robustvit.models.checkpoint import read_checkpoint
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.results.certificate import read_certificate, read_certified_images
from robustvit.strategies import Gaussian
from tests import tiny


def plane(distances):
    """Images of class 1 at these distances from a boundary. Half of their pixels are at 0 or 1, and matter too."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0] * 4, [5.0] * 4]), "bias": torch.tensor([10.0, 0])})
    middle = 0.5 + distances
    images = torch.stack([middle, middle, torch.zeros_like(middle), torch.ones_like(middle)], 1).view(-1, 1, 2, 2)
    return model, images, torch.ones(len(images), dtype=torch.long)


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (10, 10), (1, 50), (531, 1000), (99_990, 100_000)])
def test_the_bound_is_scipys(successes, trials):
    expected = binomtest(successes, trials, alternative="greater").proportion_ci(0.999, "exact").low
    assert smoothing.lower_bound(np.array([successes]), trials) == pytest.approx(expected)


def test_no_radius_exceeds_the_truth_more_often_than_the_risk(monkeypatch):
    monkeypatch.setattr(certification, "CHUNK_IMAGES", 5000)
    monkeypatch.setattr(certification, "CHUNK_DRAWS", 10**6)
    distances = torch.linspace(0, 0.3, 10_000)
    radii = robustvit.certify(*plane(distances), sigma=0.25, draws=200, attack=False, batch_size=50_000).radii
    assert binomtest(int((radii > distances).sum()), len(radii), 0.001, alternative="greater").pvalue > 0.01
    assert (radii > distances / 2).double().mean() > 0.4


def test_radii_come_near_the_truth_and_are_zero_where_it_is_wrong_or_abstains():
    distances = torch.tensor([-0.2, 0, 0.1, 0.3, 0.5])
    certificate = robustvit.certify(*plane(distances), sigma=0.25, draws=100_000, attack=False, batch_size=50_000)
    assert (certificate.radii <= distances.relu()).all()
    torch.testing.assert_close(certificate.radii, distances.relu(), rtol=0, atol=0.015)
    assert (certificate.abstained, certificate.proven[0], certificate.attacked) == (0.2, 0.6, {})


def test_the_true_accuracy_lies_between_the_lines_and_they_are_close():
    model, images, labels = plane(distances := torch.linspace(-0.05, 0.3, 40))
    # Away from 0 and 1, so that the attack can reach the nearest point of the boundary.
    images = images.mean((2, 3), keepdim=True).expand_as(images)
    certificate = robustvit.certify(model, images, labels, sigma=0.15, batch_size=4096)
    for radius, proven in certificate.proven.items():
        assert proven <= (distances > radius).double().mean() <= certificate.attacked[radius] <= proven + 0.3
    assert certificate.attacked[radius] == 0


def test_one_coin_for_a_whole_batch_proves_nothing(wrap):
    model, images, labels = plane(torch.full((6,), 0.5))
    tossing = wrap(model, lambda model, images: model(images) * (torch.randint(2, ()) * 2 - 1))
    assert not robustvit.certify(tossing, images, labels, 0.05, 100, attack=False, batch_size=4096).radii.any()


def test_the_model_and_the_generator_come_back_as_they_were():
    model, images, labels = plane(torch.tensor([0.1, 0.2]))
    model = nn.Sequential(nn.BatchNorm2d(1), model).train()
    state, generator = {name: each.clone() for name, each in model.state_dict().items()}, torch.get_rng_state()
    radii = robustvit.certify(model, torch.utils.data.TensorDataset(images, labels), draws=200).radii
    assert model.training
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    torch.testing.assert_close(model.state_dict(), state)
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(radii, robustvit.certify(model, images, labels, draws=200).radii)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"draws": 9}, "at least 10"),
        ({"draws": 20.5}, "whole number"),
        ({"sigma": 0}, "above 0"),
        ({"seed": -1}, "seed"),
    ],
)
def test_what_can_prove_nothing_is_refused(tmp_path, settings, said):
    with pytest.raises(InputError, match=said):
        robustvit.certify(*plane(torch.tensor([0.5])), out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_the_fewest_draws_prove_something():
    assert robustvit.certify(*plane(torch.tensor([0.5])), sigma=0.01, draws=10, attack=False).radii > 0


def test_a_model_that_mixes_its_batch_is_refused(wrap):
    model, images, labels = plane(torch.linspace(0.2, 0.5, 4))
    with pytest.raises(InputError, match="rest of its batch"):
        robustvit.certify(wrap(model, lambda model, images: model(images - images.mean())), images, labels)


def test_it_resumes_to_the_same_radii_and_keeps_to_its_own_request(tmp_path, monkeypatch):
    monkeypatch.setattr(certification, "CHUNK_IMAGES", 2)
    case, calls = plane(torch.linspace(0.1, 0.5, 5)), []
    whole = robustvit.certify(*case, draws=100, attack=False)

    def stopping(*arguments):
        calls.append(arguments[-1])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return smoothing.certify_chunk(*arguments)

    monkeypatch.setattr(certification, "certify_chunk", stopping)
    with pytest.raises(KeyboardInterrupt):
        robustvit.certify(*case, draws=100, attack=False, out=tmp_path)
    assert "unfinished certification" in survey(tmp_path).problems[0]
    with pytest.raises(InputError, match="differs in sigma"):
        robustvit.certify(*case, sigma=0.5, draws=100, attack=False, out=tmp_path)
    for _ in range(2):
        assert torch.equal(robustvit.certify(*case, draws=100, attack=False, out=tmp_path).radii, whole.radii)
    assert len(calls) == 4
    assert read_certificate(tmp_path).proven == whole.proven

    record = tmp_path / "certificate.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match="upgrade"):
        robustvit.certify(*case, draws=100, attack=False, out=tmp_path)


def test_gaussian_adds_noise_that_is_not_clipped():
    noise = Gaussian(sigma=0.5).perturb(None, torch.zeros(100, 1, 10, 10), None)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.5), abs=0.02)
    with pytest.raises(InputError, match="sigma"):
        Gaussian(sigma=0)


@pytest.mark.slow
def test_from_training_under_noise_to_the_page(tmp_path, capsys, monkeypatch):
    run = tiny.train(tmp_path / "run", objective={"class_path": "gaussian", "sigma": 0.5}, trainer__max_epochs=3)
    noisy = tiny.metrics(run, "val/noisy_accuracy")
    assert read_checkpoint(run / "best.ckpt").step == 3 * max(range(1, 4), key=lambda epoch: (noisy[epoch - 1], epoch))
    saved = torch.load(run / "last.ckpt", weights_only=True)["callbacks"]
    assert saved["Saving"]["best_score"] == pytest.approx(max(noisy))

    command = ["certify", f"--checkpoint={run}", "--samples=2", "--draws=20", f"--out={run / 'proof'}"]
    monkeypatch.chdir(tmp_path)
    main([*command, "--dry-run"])
    assert "This will take" in capsys.readouterr().out
    assert not (run / "proof").exists()
    main(command)
    assert "sigma 0.5" in capsys.readouterr().out
    assert len(read_certified_images(run / "proof")) == 2
    page = write_page(tmp_path).read_text()
    assert "Attacked: at most this" in page
    assert "robustvit certify --checkpoint=run/best.ckpt --samples=2 --draws=20" in page


def test_another_model_needs_its_sigma(capsys):
    with pytest.raises(SystemExit):
        main(["certify", "--model.name=test_resnet", "--model.pretrained=false", "--data.name=digits"])
    assert "give --sigma" in capsys.readouterr().err
