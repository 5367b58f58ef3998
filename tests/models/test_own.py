"""A user's own nn.Module: wrapped, adopted for training, made by a factory, and loaded from a run."""

import pytest
import torch
from torch import nn

import robustvit
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.models.build import new_classifier
from robustvit.models.checkpoint import Header, read_checkpoint, write_checkpoint
from robustvit.models.config import ModelConfig
from robustvit.models.own import prepare_for_training
from tests import tiny

SHAPE = (1, 6, 9)


def net(channels=1, outputs=3):
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout()
    return nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), *pooled, nn.Linear(4, outputs))


def wrapped_net():
    return robustvit.wrap(net(3, 10), mean=[0.1, 0.2, 0.3], std=0.5)


def saved(classifier, path):
    header = Header(classifier.spec, robustvit.Linf(0.1), DataSpec("given"), {})
    write_checkpoint(path, header, {"state_dict": classifier.state_dict(prefix="classifier.")})
    return path


def test_adopting_shares_the_weights_and_leaves_no_trace():
    model = net()
    model[1].eval()
    before = torch.get_rng_state(), {key: value.clone() for key, value in model.state_dict().items()}
    classifier = prepare_for_training(model, ("a", "b"), SHAPE)
    torch.testing.assert_close((torch.get_rng_state(), model.state_dict()), before, rtol=0, atol=0)
    assert (model.training, model[1].training, classifier.backbone) == (True, False, model)
    assert (classifier.card.classes, classifier.card.output_count, classifier.spec.shape) == (("a", "b"), 3, SHAPE)
    images = torch.rand(2, 1, 5, 7)
    assert torch.equal(classifier.eval()(images), model(images))
    assert classifier.head_parameters() == []


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (net(outputs=2), "give its last layer 3 outputs"),
        (net(outputs=1), "one logit for each class"),
        (net(channels=3), r"fails on float32 images of shape \(1, 6, 9\)"),
        (robustvit.wrap(net(), mean=[0.5] * 3, std=0.5), "for 3 channels, and not 1"),
        (robustvit.wrap(net(), classes=["b", "a", "c"]), "class 0 is 'b' in classes=, and 'a' in the data"),
        (robustvit.wrap(net(), classes=["a", "b"]), "names 2 classes, and the model has 3 outputs"),
        (nn.Flatten, r"as in Flatten\(\)"),
    ],
)
def test_a_model_that_cannot_train_on_the_data_is_refused(model, reason):
    with pytest.raises(InputError, match=reason):
        prepare_for_training(model, ("a", "b", "c"), SHAPE)


def test_other_classes_get_the_head_that_the_command_line_draws():
    classifier, names = tiny.classifier("vit"), ("a", "b", "c")
    body = classifier.backbone.pos_embed.clone()
    torch.manual_seed(3)
    assert prepare_for_training(classifier, names, (3, 16, 16)) is classifier
    drawn = new_classifier(ModelConfig(**tiny.MODELS["vit"]), names, 16)
    torch.testing.assert_close(classifier.head_parameters(), drawn.head_parameters(), rtol=0, atol=0)
    assert (classifier.spec, classifier.backbone.num_classes) == (drawn.spec, 3)
    assert torch.equal(body, classifier.backbone.pos_embed)


def test_a_new_head_is_never_built_from_arguments_that_open_files(tmp_path):
    classifier = tiny.classifier("cnn")
    classifier.spec.arguments["checkpoint_path"] = str(tmp_path / "x.pth")
    with pytest.raises(InputError, match="may not hold checkpoint_path"):
        prepare_for_training(classifier, ("a", "b", "c"), (3, 16, 16))


@pytest.mark.parametrize(
    ("mean", "std", "reason"),
    [
        ([0.5] * 3, [0.5] * 2, "3 channels, and std for 2"),
        (0.5, [0.2, 0, 0.2], "above 0"),
        ([123.7, 116.3, 103.5], [58.4, 57.1, 57.4], "divide them by 255"),
        ("imagenet", 1, "must be a number"),
        (float("nan"), 1, "must be a number"),
    ],
)
def test_statistics_that_cannot_be_meant_are_refused(mean, std, reason):
    with pytest.raises(InputError, match=reason):
        robustvit.wrap(net(), mean=mean, std=std)


def test_a_run_loads_into_the_owners_instance(tmp_path):
    trained, fresh, images = prepare_for_training(net(), (), SHAPE).eval(), net(), torch.rand(2, *SHAPE)
    path = saved(trained, tmp_path / "own.ckpt")
    assert robustvit.load(path, model=fresh) is fresh
    assert torch.equal(fresh(images), trained(images))
    with pytest.raises(InputError, match=r"your Sequential.*model=.*--model.factory"):
        robustvit.load(path)
    other = net(outputs=4)
    first = other[0].weight.clone()
    with pytest.raises(InputError, match=r"of another shape: 5.weight"):
        robustvit.load(path, model=other)
    assert torch.equal(first, other[0].weight)


def test_a_wrapped_factory_trains_and_loads_bare_or_wrapped(tmp_path):
    model = {"factory": f"{__name__}.wrapped_net"}
    classifier, images = new_classifier(ModelConfig(**model), "0123456789", 8).eval(), torch.rand(2, 3, 8, 8)
    path = saved(classifier, tmp_path / "own.ckpt")
    assert read_checkpoint(path).spec == new_classifier(ModelConfig(**model), "0123456789", 8).spec
    expected = classifier.backbone((images - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5)
    for given in (net(3, 10), wrapped_net()):
        torch.testing.assert_close(robustvit.load(path, model=given)(images), expected)
    with pytest.raises(InputError, match="was trained with mean"):
        robustvit.load(path, model=robustvit.wrap(net(3, 10), mean=0.5, std=0.5))


def test_a_wrapped_function_is_refused_where_weights_are_needed():
    asked, data = robustvit.wrap(torch.sigmoid), tiny.batch()
    for call in (robustvit.fit, robustvit.probe):
        with pytest.raises(InputError, match="sigmoid can only be asked"):
            call(asked, data)
