import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import robustvit
from robustvit import InputError, Linf
from robustvit.models.heads import Neighbours
from tests import tiny
from tests.encoders import libraries


@pytest.fixture(scope="module")
def digits():
    """A random encoder, a gallery, and queries."""
    found, order = load_digits(), np.random.default_rng(0).permutation(1797)
    images, labels = torch.tensor(found.images[order] / 16).float()[:, None], torch.tensor(found.target[order])
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv2d(1, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 32))
    return encoder, (images[:400], labels[:400]), (images[400:480], labels[400:480])


@pytest.mark.parametrize("k", [1, 2, 5, 20])
def test_the_vote_is_scikit_learns_and_a_tie_goes_to_the_nearest(k):
    gallery, labels, queries = torch.randn(200, 4), torch.randint(5, (200,)), torch.randn(500, 4)
    reference = KNeighborsClassifier(k, metric="cosine").fit(gallery, labels)
    shares, voters = reference.predict_proba(queries), labels.numpy()[reference.kneighbors(queries)[1]]
    expected = [
        next(each for each in row if share[each] == share.max()) for row, share in zip(voters, shares, strict=True)
    ]
    assert Neighbours(gallery, labels, 6, k)(queries).argmax(1).tolist() == expected


def test_copies_in_a_gallery_each_vote():
    gallery, labels = torch.tensor([[1.0, 0.0], [1.0, 0.2], [1.0, 0.2], [0.0, 1.0]]), torch.tensor([0, 1, 1, 0])
    logits = Neighbours(gallery, labels, 2, 3)(gallery[:1])
    assert logits[0].tolist() == pytest.approx([50, 100 / 1.04**0.5])


def soft_attack(encoder, gallery, images, labels, eps, temperature):
    """100 steps up the margin between soft minima of the distances to each class."""
    known, point = F.normalize(encoder(gallery[0]), dim=1).detach(), images
    for step in range(100):
        point = point.detach().requires_grad_()
        near = F.normalize(encoder(point), dim=1) @ known.T / temperature
        scores = torch.stack([near[:, gallery[1] == label].logsumexp(1) for label in range(10)], 1)
        is_own = F.one_hot(labels, 10).bool()
        margins = scores.masked_fill(is_own, -torch.inf).amax(1) - scores[is_own]
        moved = point + eps * (1 - step / 100) / 2 * torch.autograd.grad(margins.sum(), point)[0].sign()
        point = moved.clamp(images - eps, images + eps).clamp(0, 1)
    return point.detach()


@pytest.mark.parametrize("k", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_neighbours_keep_no_more_than_under_an_attack_on_their_soft_form(digits, k):
    encoder, gallery, (images, labels) = digits
    model = robustvit.probe(encoder, gallery, head="neighbours", k=k)
    report = robustvit.evaluate(model, images, labels, threat=Linf(0.05))
    attacked = [soft_attack(encoder, gallery, images, labels, 0.05, each) for each in (0.03, 0.01, 0.003, 0.001)]
    soft = torch.stack([model(each).argmax(1) == labels for each in (images, *attacked)]).all(0).double().mean()
    assert report.conclusive
    assert 0.2 < report.robust_accuracy <= soft < report.clean_accuracy


def test_a_linear_probe_learns_from_one_pass_and_leaves_the_encoder_alone(digits):
    encoder, gallery, (images, labels) = digits
    counts, before = [], [weight.clone() for weight in encoder.parameters()]
    with encoder.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0]))):
        model = robustvit.probe(encoder, TensorDataset(*gallery))
    assert sum(counts) == 400
    assert (model(images).argmax(1) == labels).double().mean() > 0.8
    assert all(map(torch.equal, before, encoder.parameters()))


def test_a_query_that_is_in_the_gallery_is_not_scored(digits, caplog):
    encoder, gallery, queries = digits
    model = robustvit.probe(encoder, gallery, head="neighbours")
    with pytest.raises(InputError, match="all 400 of these images"):
        robustvit.evaluate(model, *gallery, suite="quick")
    mixed = [torch.cat([ours[:5], theirs[:9]]) for ours, theirs in zip(gallery, queries, strict=True)]
    assert robustvit.evaluate(model, *mixed, suite="quick").positions.tolist() == list(range(5, 14))
    assert "5 images were left out" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": (torch.rand(0, 1, 8, 8), [])}, "empty"),
        ({"data": TensorDataset(torch.rand(0, 1, 8, 8), torch.zeros(0))}, "empty"),
        ({"data": (torch.rand(3, 1, 8, 8), [1, 1, 1])}, "two or more classes"),
        ({"data": (torch.rand(2, 3, 8, 8), [0, 1])}, r"fails on images of shape \(3, 8, 8\)"),
        ({"head": "knn"}, "linear or neighbours"),
        ({"k": 3}, "add head='neighbours'"),
        ({"head": "neighbours", "k": 0}, "k must"),
        ({"encoder": len}, "nn.Module"),
    ],
)
def test_bad_input_is_named(digits, arguments, cause):
    with pytest.raises(InputError, match=cause):
        robustvit.probe(**{"encoder": digits[0], "data": digits[1]} | arguments)


def test_a_classifier_gives_what_its_head_reads():
    classifier, gallery = tiny.classifier(), tiny.batch(12)
    model = robustvit.probe(classifier, gallery, head="neighbours")
    backbone = classifier.backbone
    tokens = backbone.forward_features((gallery[0] - classifier.mean) / classifier.std)
    torch.testing.assert_close(model.backbone.head.gallery, F.normalize(backbone.forward_head(tokens, True), dim=1))
    assert torch.equal(model(gallery[0]).argmax(1), gallery[1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dino", "vit", "siglip", "open_clip"])
def test_a_named_encoder_embeds_files_as_its_library_does(published, photos, kind):
    model = robustvit.probe(published[kind], photos, head="neighbours")
    expected = libraries.embeddings(published[kind], sorted(photos.glob("train/*/*")))
    torch.testing.assert_close(model.backbone.head.gallery, F.normalize(expected, dim=1), rtol=0, atol=2e-3)
    assert model.card.classes == ("hat", "shoes")
    assert robustvit.evaluate(model, photos, suite="quick").samples == 8
