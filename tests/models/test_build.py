import pytest
import torch
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.build import ModelConfig, build, published_spec
from tests import tiny

CLASSES = ("a", "b")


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
    spec = config.spec(CLASSES, 32)
    assert (spec.image_size, spec.arguments) == (image_size, arguments)


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_resizing_and_normalising_happen_inside(order):
    model = build(ModelConfig("resnet10t", image_size=32, channel_order=order).spec(CLASSES, 8)).eval()
    images = tiny.batch(size=8)[0]
    prepared = F.interpolate(images, 32, mode="bilinear")[:, [2, 1, 0] if order == "bgr" else [0, 1, 2]]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    torch.testing.assert_close(model(images), model.backbone((prepared - mean) / std))


def test_dropping_two_strides_leaves_mobilevit_a_map_of_4_by_4():
    assert tiny.classifier("mobilevit").backbone.forward_features(torch.rand(1, 3, 32, 32)).shape[-2:] == (4, 4)


def test_published_imagenet_models_name_their_classes_by_wnid():
    names = published_spec("resnet18").class_names
    assert (len(names), names[0], names[999]) == (1000, "n01440764", "n15075141")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"name": "vit_smal_patch16_224"}, "did you mean vit_small_patch16_224"),
        ({"name": "someone/model"}, "follows hf-hub: or local-dir: or hf:"),
        ({"name": "torchvision:resnet19"}, "did you mean resnet18"),
        ({"name": "torchvision:resnet18", "patch_size": 4}, "patch_size is for timm's models.*set it to null"),
        ({"name": "torchvision:resnet18", "arguments": {"weights": "DEFAULT"}}, "may not hold weights"),
        ({"factory": "torch.nn.Flatten", "conv_stem": True}, "conv_stem is for models that are given by name"),
        ({"name": "deit_tiny_patch16_224.in1k"}, "deit_tiny_patch16_224.fb_in1k"),
        ({"patch_size": 5}, "does not divide"),
        ({"arguments": {"dept": 2}}, "unexpected keyword argument 'dept'"),
        ({"arguments": {"checkpoint_path": "x"}}, "may not hold checkpoint_path"),
        ({"name": "test_resnet", "dropped_strides": 1}, "is for MobileViT"),
    ],
)
def test_bad_choices_are_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        build(ModelConfig(**settings).spec(CLASSES, 32))
