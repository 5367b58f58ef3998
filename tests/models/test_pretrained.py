import pytest
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.models.pretrained import load_pretrained, named_classifier
from tests import tiny

VIT = ("vit_tiny_patch16_224", {"depth": 1})
SWIN = ("swin_tiny_patch4_window7_224", {"depths": (2, 1), "num_heads": (3, 6)})


def target(name, arguments, classes=10, **sizes):
    return new_classifier(ModelConfig(name, arguments=arguments, **sizes), tuple(map(str, range(classes))), 32)


@pytest.mark.parametrize(
    ("model", "sizes", "resized"),
    [(VIT, {"patch_size": 4}, "pos_embed"), (SWIN, {"patch_size": 2, "window_size": 4}, "position_bias_table")],
)
def test_weights_for_224_px_adapt_to_32_px(tmp_path, model, sizes, resized):
    source = timm.create_model(model[0], **model[1])
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    adapted = target(*model, **sizes)
    load_pretrained(adapted, str(tmp_path / "model.safetensors"))

    for key, weight in adapted.backbone.state_dict().items():
        if not any(part in key for part in ("head", "patch_embed.proj.weight", resized)):
            assert torch.equal(weight, source.state_dict()[key]), key
    small, large = adapted.backbone.patch_embed.proj, source.patch_embed.proj
    images = tiny.batch(size=32)[0]
    enlarged = F.interpolate(images, scale_factor=large.kernel_size[0] // small.kernel_size[0])
    torch.testing.assert_close(small(images), large(enlarged), rtol=0, atol=1e-5)


def test_a_head_that_fits_is_kept(tmp_path):
    source = timm.create_model(VIT[0], **VIT[1]).eval()
    torch.save({"state_dict": source.state_dict()}, tmp_path / "model.pth")
    model = target(*VIT, classes=1000)
    load_pretrained(model, str(tmp_path / "model.pth"))
    torch.testing.assert_close(model.backbone.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_a_model_to_evaluate_is_never_resampled_to_another_size(tmp_path):
    torch.save(timm.create_model("test_vit", img_size=32).state_dict(), tmp_path / "small.pth")
    with pytest.raises(InputError, match=r"another size.*pos_embed"):
        named_classifier("test_vit", str(tmp_path / "small.pth"))


@pytest.mark.parametrize("same_classes", [True, False])
@pytest.mark.slow
def test_a_run_can_be_the_start_and_its_head_serves_its_own_classes_alone(tmp_path, same_classes):
    run = tiny.train(tmp_path, "mobilevit", objective="nat", trainer__max_steps=1, trainer__limit_val_batches=0)
    names = tuple("0123456789" if same_classes else "abcdefghij")
    model = new_classifier(ModelConfig(**tiny.MODELS["mobilevit"]), names, 8)
    load_pretrained(model, str(run))
    stored = tiny.weights(run / "best.ckpt")
    equal = {key: torch.equal(value, stored[f"classifier.{key}"]) for key, value in model.state_dict().items()}
    assert equal.pop("backbone.head.fc.weight") == equal.pop("backbone.head.fc.bias") == same_classes
    assert all(equal.values())


@pytest.mark.parametrize(
    "other", [("vit_tiny_patch16_224", {"depth": 2}), ("test_resnet", {}), SWIN], ids=lambda m: m[0]
)
def test_another_models_weights_are_refused_not_partly_loaded(tmp_path, other):
    torch.save(timm.create_model(other[0], **other[1]).state_dict(), tmp_path / "other.pth")
    with pytest.raises(InputError, match=r"other\.pth do not fit vit_tiny"):
        load_pretrained(target(*VIT, patch_size=4), str(tmp_path / "other.pth"))


@pytest.mark.parametrize(("content", "reason"), [(None, "does not exist"), (b"<html>", "is damaged")])
def test_a_missing_or_damaged_file_is_refused(tmp_path, content, reason):
    if content:
        (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        load_pretrained(target(*VIT), str(tmp_path / "model.pth"))


@pytest.mark.slow
def test_the_hubs_weights_load_under_a_new_head(monkeypatch):
    stored = try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors")
    if not isinstance(stored, str):
        pytest.skip("timm/resnet18.a1_in1k has not been downloaded")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = target("resnet18.a1_in1k", {})
    load_pretrained(model, True)
    assert torch.equal(model.backbone.layer4[1].conv2.weight, load_file(stored)["layer4.1.conv2.weight"])
    assert model.backbone.fc.out_features == 10


def test_an_unreachable_hub_names_the_ways_out(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", unreachable)
    with pytest.raises(InputError, match=r"no route.*--model.pretrained=FILE.*--model.pretrained=false"):
        load_pretrained(target(*VIT), True)
