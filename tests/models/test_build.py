import pytest
import torch
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.build import check_model, new_classifier, published_spec, spec_for
from robustvit.models.config import ModelConfig
from tests import tiny

CLASSES = ("a", "b")


def checked_and_built(config):
    check_model(config)
    return new_classifier(config, CLASSES, 32)


@pytest.mark.parametrize(
    ("config", "image_size", "arguments"),
    [
        (ModelConfig("deit_tiny_patch16_224"), 224, {"img_size": 224}),
        (ModelConfig("deit_tiny_patch16_224", patch_size=4), 32, {"img_size": 32, "patch_size": 4}),
        (ModelConfig("resnet18", patch_size=4, window_size=4), 32, {}),
        (ModelConfig("mobilevit_xxs", image_size=256), 256, {}),
    ],
)
def test_the_input_size_follows_the_loader_unless_the_model_is_built_for_one(config, image_size, arguments):
    spec = spec_for(config, CLASSES, 32)
    assert (spec.image_size, spec.arguments) == (image_size, arguments)


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_resizing_and_normalising_happen_inside(order):
    model = new_classifier(ModelConfig("resnet10t", image_size=32, channel_order=order), CLASSES, 8).eval()
    images = tiny.batch(size=8)[0]
    prepared = F.interpolate(images, 32, mode="bilinear")[:, [2, 1, 0] if order == "bgr" else [0, 1, 2]]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    torch.testing.assert_close(model(images), model.backbone((prepared - mean) / std))


def test_the_users_mean_and_std_replace_the_published_ones():
    model = checked_and_built(ModelConfig("test_resnet", mean=[0.1, 0.2, 0.3], std=0.5)).eval()
    images = tiny.batch(size=32)[0]
    expected = model.backbone((images - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5)
    torch.testing.assert_close(model(images), expected)
    assert model.card.origin("normalisation") == "user"


def test_dropping_two_strides_leaves_mobilevit_a_map_of_4_by_4():
    assert tiny.classifier("mobilevit").backbone.forward_features(torch.rand(1, 3, 32, 32)).shape[-2:] == (4, 4)


def test_published_imagenet_models_name_their_classes_by_wnid():
    names = published_spec("resnet18").class_names
    assert (len(names), names[0], names[999]) == (1000, "n01440764", "n15075141")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"name": "vit_smal_patch16_224"}, "did you mean vit_small_patch16_224"),
        ({"name": "someone/model"}, "follows hf-hub: or hf: or local-dir: or open_clip:"),
        ({"name": "torchvision:resnet19"}, "did you mean resnet18"),
        ({"name": "torchvision:resnet18", "patch_size": 4}, "patch_size is for timm's models.*set it to null"),
        ({"name": "torchvision:resnet18", "arguments": {"weights": "DEFAULT"}}, "may not hold weights"),
        ({"factory": "torch.nn.Flatten", "conv_stem": True}, "conv_stem is for models that are given by name"),
        ({"name": "deit_tiny_patch16_224.in1k"}, "deit_tiny_patch16_224.fb_in1k"),
        ({"patch_size": 5}, "does not divide"),
        ({"arguments": {"dept": 2}}, "unexpected keyword argument 'dept'"),
        ({"arguments": {"checkpoint_path": "x"}}, "may not hold checkpoint_path"),
        ({"name": "test_resnet", "dropped_strides": 1}, "is for MobileViT"),
        ({"mean": 0.5}, "mean and std together"),
        ({"weights_key": "model"}, "give that as model.pretrained"),
    ],
)
def test_bad_choices_are_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        checked_and_built(ModelConfig(**settings))
