"""Models from transformers, torchvision and timm's folders, against each library's own pipeline."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import robustvit
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.models import sources
from robustvit.models.build import build, new_classifier
from robustvit.models.card import ModelCard, card_of
from robustvit.models.config import ModelConfig
from robustvit.models.own import prepare_for_training
from robustvit.models.pretrained import load_pretrained, named_classifier
from robustvit.models.sources import hf_models, source_of
from robustvit.models.sources.hf_processors import probe_processor
from robustvit.models.spec import ModelSpec
from tests.models.test_own import saved

PIXELS = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
IMAGE = torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 62, 3), dtype=np.uint8))


def test_a_folder_of_transformers_gives_its_own_logits_classes_and_crop(hf_folder):
    model = robustvit.load(f"hf:{hf_folder}")
    theirs = transformers.AutoModelForImageClassification.from_pretrained(hf_folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(hf_folder)(PIXELS, do_resize=False, return_tensors="pt")
    torch.testing.assert_close(model(IMAGE), theirs(**inputs).logits, rtol=0, atol=1e-4)
    torch.testing.assert_close(theirs.classifier(model.features(IMAGE)), model(IMAGE))
    assert (model.spec.class_names, model.card.preprocess.crop_fraction) == (("b", "a", "c"), 0.8)
    assert model.card.assumptions("framing", "normalisation", "classes", "outputs") == []
    from_file = robustvit.load(f"hf:{hf_folder}", weights=hf_folder / "model.safetensors")
    assert torch.equal(from_file(IMAGE), model(IMAGE))


def test_photos_are_cut_out_as_the_folders_processor_does(hf_folder):
    processor = transformers.AutoImageProcessor.from_pretrained(hf_folder, do_normalize=False)
    ours = torch.from_numpy(robustvit.load(f"hf:{hf_folder}").card.preprocess.pixels(PHOTO))
    torch.testing.assert_close(ours, processor(PHOTO, return_tensors="pt").pixel_values[0], rtol=0, atol=2.1 / 255)


def test_a_crop_that_is_larger_than_the_resized_photo_is_padded_as_the_processor_does():
    processor = transformers.MobileViTImageProcessor(resample=Image.Resampling.BILINEAR)
    preprocess = probe_processor(processor, "MobileViT")
    assert (preprocess.size, preprocess.crop_fraction) == ((256, 256), 256 / 224)
    ours = torch.from_numpy(preprocess.pixels(PHOTO)).flip(0)
    torch.testing.assert_close(ours, processor(PHOTO, return_tensors="pt").pixel_values[0], rtol=0, atol=2.1 / 255)


@pytest.mark.parametrize(("kind", "head"), [("clip", ("classifier",)), ("swiftformer", ("head", "dist_head"))])
def test_the_head_is_found_whatever_the_class_calls_its_body(kind, head):
    with torch.device("meta"):
        assert build(ModelSpec("hf:x", ModelCard(output_count=2), 8, {"model_type": kind})).head_names == head


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("ViT", {}, (224, "rgb", 0.5, 0.5, 1.0, "squash", "bilinear")),
        ("ConvNext", {"size": {"shortest_edge": 224}}, (224, "rgb", 0.5, 0.5, 0.875, "center", "bicubic")),
        (
            "DeiT",
            {"do_rescale": False, "do_normalize": False},
            (224, "rgb", 0, 0.0039216, 0.875, "squash", "bicubic"),
        ),
        (
            "MobileViT",
            {"size": {"shortest_edge": 288}, "resample": 2},
            (256, "bgr", 0, 1, 256 / 288, "center", "bilinear"),
        ),
    ],
)
def test_each_processors_way_is_read_from_what_it_does(kind, settings, expected):
    found = probe_processor(getattr(transformers, f"{kind}ImageProcessor")(**settings), kind)
    read = found.size[0], found.channel_order, found.mean[0], found.std[0]
    assert (*read, found.crop_fraction, found.crop_mode, found.interpolation) == expected


@pytest.mark.slow
def test_python_and_a_config_start_from_the_same_weights_and_the_run_needs_no_folder(hf_folder, tmp_path):
    name, classes = f"hf:{shutil.copytree(hf_folder, tmp_path / 'vit')}", ("x", "y", "z")
    torch.manual_seed(0)
    adopted = prepare_for_training(robustvit.load(name), classes, (3, 16, 16))
    configured = new_classifier(ModelConfig(name), classes, 16)
    load_pretrained(configured, True)
    torch.testing.assert_close(adopted.state_dict(), configured.state_dict(), rtol=0, atol=0)
    assert (adopted.spec, adopted.backbone.config.id2label[2]) == (configured.spec, "z")
    shutil.rmtree(tmp_path / "vit")
    assert torch.equal(robustvit.load(saved(adopted, tmp_path / "x.ckpt"))(IMAGE), adopted(IMAGE))


def test_a_checkpoint_opens_after_transformers_has_renamed_its_layers(hf_folder, tmp_path):
    model, older = robustvit.load(f"hf:{hf_folder}"), load_file(hf_folder / "model.safetensors")
    assert older.keys() != model.backbone.state_dict().keys()
    stored = torch.load(saved(model, tmp_path / "x.ckpt"))
    stored["state_dict"] = {f"classifier.backbone.{key}": each for key, each in older.items()}
    torch.save(stored, tmp_path / "x.ckpt")
    assert torch.equal(robustvit.load(tmp_path / "x.ckpt")(IMAGE), model(IMAGE))


def test_settings_that_name_code_never_reach_transformers(hf_folder):
    spec = source_of("hf:x").pretrained_spec(f"hf:{hf_folder}")
    named = {"auto_map": {"AutoModelForImageClassification": "mine.Net"}, "attn_implementation": "no_such_kernel"}
    config = build(replace(spec, arguments=spec.arguments | named)).backbone.config
    assert (hasattr(config, "auto_map"), config._attn_implementation) == (False, "sdpa")
    with pytest.raises(InputError, match="not 'timm_wrapper'"):
        build(replace(spec, arguments={"model_type": "timm_wrapper"}))
    with pytest.raises(InputError, match="timm has no model"):
        build(replace(spec, name=f"local-dir:{hf_folder}", arguments={}))


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        ("preprocessor_config.json", "save its image processor"),
        ("config.json", "no config.json"),
        ("model.safetensors", "cannot get the pretrained weights"),
    ],
)
def test_half_a_folder_is_refused(hf_folder, tmp_path, lost, reason):
    (shutil.copytree(hf_folder, tmp_path / "vit") / lost).unlink()
    with pytest.raises(InputError, match=reason):
        robustvit.load(f"hf:{tmp_path / 'vit'}")


def test_published_weights_with_no_head_are_never_scored_under_a_random_one(hf_folder, tmp_path):
    file = shutil.copytree(hf_folder, tmp_path / "vit") / "model.safetensors"
    save_file({key: each.clone() for key, each in load_file(file).items() if "classifier" not in key}, file)
    with pytest.raises(InputError, match=r"Missing or left over: classifier"):
        robustvit.load(f"hf:{tmp_path / 'vit'}")


@pytest.mark.slow
def test_a_prepared_folder_holds_the_whole_model(hf_folder, tmp_path, capsys):
    main(["prepare", f"--model.name=hf:{hf_folder}", f"--out={tmp_path / 'for the node'}"])
    (flag,) = shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]
    name = flag.removeprefix("--model.name=")
    assert name.startswith(f"hf:{tmp_path / 'for the node'}")
    copy, original = robustvit.load(name), robustvit.load(f"hf:{hf_folder}")
    assert replace(copy.spec, name="") == replace(original.spec, name="")
    torch.testing.assert_close(copy.state_dict(), original.state_dict())


def test_a_mistyped_folder_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="is no folder"):
        robustvit.load(f"hf:{tmp_path / 'nothing'}")
    monkeypatch.setattr(hf_models, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install 'robustvit\[hf\]'"):
        robustvit.load(f"hf:{tmp_path}")


@pytest.mark.slow
def test_torchvision_takes_its_head_from_the_file(tmp_path):
    theirs = torchvision.models.shufflenet_v2_x0_5(num_classes=4).eval()
    torch.nn.init.normal_(theirs.fc.weight, std=100)
    torch.save(theirs.state_dict(), tmp_path / "mine.pth")
    model = robustvit.load("torchvision:shufflenet_v2_x0_5", weights=tmp_path / "mine.pth")
    image = torch.rand(1, 3, 224, 224)
    expected = theirs(torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(image))
    torch.testing.assert_close(model(image), expected)
    assert prepare_for_training(model, tuple("abcd"), (3, 32, 32)).head_parameters()[0].equal(theirs.fc.weight)
    torch.testing.assert_close(robustvit.load(saved(model, tmp_path / "x.ckpt"))(image), expected)


@pytest.mark.slow
def test_googlenets_transform_input_is_read_from_the_scripts_arguments_or_else_listed_as_assumed(tmp_path):
    theirs = torchvision.models.googlenet(num_classes=2, aux_logits=False, init_weights=False).eval()
    script = {"val_crop_size": 16, "val_resize_size": 16, "interpolation": "bilinear"}

    def loaded(**notes):
        torch.save({"model": theirs.state_dict(), **notes}, tmp_path / "x.pth")
        model = robustvit.load("torchvision:googlenet", weights=tmp_path / "x.pth")
        return model, "transform_input" in " ".join(card_of(model).assumptions("normalisation"))

    for start, expected in [(None, False), ("IMAGENET1K_V1", True)]:
        model, is_assumed = loaded(args=script | {"weights": start})
        assert (model.backbone.transform_input, is_assumed) == (expected, False)
    model, is_assumed = loaded()
    assert (model.backbone.transform_input, is_assumed) == (True, True)
    model.record_training(model.card.preprocess, model.card.seen)
    assert model.card.assumptions("normalisation") == []


def test_a_folder_of_timms_gives_its_own_logits_and_classes(tmp_path):
    theirs = timm.create_model("test_vit", num_classes=2, img_size=16, depth=1).eval()
    record = {"input_size": [3, 16, 16], "fixed_input_size": True, "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "test_vit", "num_classes": 2, "label_names": ["a", "b"], "model_args": {"depth": 1}}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": record}))
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    model = robustvit.load(f"local-dir:{tmp_path}")
    torch.testing.assert_close(model(IMAGE), theirs((IMAGE - 0.5) / 0.25))
    assert model.spec.class_names == ("a", "b")
    with pytest.raises(InputError, match="give it as local-dir:"):
        robustvit.load(f"hf:{tmp_path}")


@pytest.mark.parametrize(
    ("record", "reason"), [({"crop_pct": None}, "check the JSON files"), ({"std": [0, 1, 1]}, "which cannot be")]
)
def test_a_record_that_was_edited_wrongly_is_refused(tmp_path, record, reason):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_vit", "pretrained_cfg": record}))
    with pytest.raises(InputError, match=reason):
        robustvit.load(f"local-dir:{tmp_path}")


@pytest.mark.parametrize(("architecture", "arguments"), [("test_vit", {"img_size": [32, 16]}), ("test_resnet", {})])
def test_a_folder_of_timms_keeps_an_input_that_is_not_square(tmp_path, architecture, arguments):
    theirs = timm.create_model(architecture, num_classes=3, **arguments).eval()
    theirs.pretrained_cfg |= {"input_size": (3, 32, 16), "test_input_size": None, "test_crop_pct": None}
    timm.models._hub.save_for_hf(theirs, str(tmp_path), model_args=arguments, safe_serialization=True)
    model = robustvit.load(f"local-dir:{tmp_path}")
    expected = theirs(timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(PHOTO)[None])
    image = torch.from_numpy(model.card.preprocess.pixels(PHOTO))[None]
    assert image.shape == (1, 3, 32, 16)
    torch.testing.assert_close(model(image), expected)
    torch.testing.assert_close(robustvit.load(saved(model, tmp_path / "x.ckpt"))(image), expected)


@pytest.mark.slow
def test_a_vit_of_transformers_takes_another_image_size(hf_folder, tmp_path):
    model = new_classifier(ModelConfig(f"hf:{hf_folder}", image_size=24), ("b", "a", "c"), 16).eval()
    load_pretrained(model, True)
    theirs, images = robustvit.load(f"hf:{hf_folder}").backbone, torch.rand(2, 3, 24, 24)
    expected = theirs((images - model.mean) / model.std, interpolate_pos_encoding=True).logits
    torch.testing.assert_close(model(images), expected, rtol=0, atol=1e-4)
    assert torch.equal(robustvit.load(saved(model, tmp_path / "x.ckpt"))(images), model(images))


def test_a_model_of_transformers_that_takes_any_size_keeps_its_config():
    spec = ModelSpec("hf:x", ModelCard(), 224, {"model_type": "dinov2", "image_size": 518, "num_hidden_layers": 1})
    assert source_of("hf:x").resized_spec(spec, 112) == replace(spec, image_size=112)


def test_a_vit_of_torchvision_takes_another_image_size(tmp_path, monkeypatch):
    def small_vit(_, image_size, num_classes):
        return torchvision.models.VisionTransformer(image_size, 16, 1, 2, 8, 8, num_classes=num_classes)

    monkeypatch.setattr(torchvision.models, "get_model", small_vit)
    theirs = small_vit("vit_b_16", 224, 2)
    torch.save(theirs.state_dict(), tmp_path / "224.pth")
    model = new_classifier(ModelConfig("torchvision:vit_b_16", image_size=64), ("a", "b"), 32)
    load_pretrained(model, str(tmp_path / "224.pth"))
    assert model(IMAGE).shape == (1, 2)
    # The class token's position and the four corners are where they were.
    ours, published = model.backbone.encoder.pos_embedding, theirs.encoder.pos_embedding
    torch.testing.assert_close(ours[0, [0, 1, 4, 13, 16]], published[0, [0, 1, 14, 183, 196]])


def test_densenet_takes_the_keys_that_torchvision_publishes(tmp_path, monkeypatch):
    def small_densenet(_, num_classes):
        return torchvision.models.DenseNet(4, (1, 1), 8, num_classes=num_classes)

    monkeypatch.setattr(torchvision.models, "get_model", small_densenet)
    weights = small_densenet("densenet121", 3).state_dict()
    published = {
        re.sub(r"(denselayer\d+\.(norm|conv))(\d)", r"\1.\3", key): value
        for key, value in weights.items()
        if not key.endswith("num_batches_tracked")
    }
    assert "features.denseblock1.denselayer1.norm.1.weight" in published
    torch.save(published, tmp_path / "x.pth")
    model = robustvit.load("torchvision:densenet121", weights=tmp_path / "x.pth")
    torch.testing.assert_close(model.backbone.state_dict(), weights, rtol=0, atol=0)


NEW_SOURCE = """
from torch import nn

from robustvit.imaging.preprocess import Preprocess
from robustvit.models.sources.base import Source, make_spec


class Linear(Source):
    library, prefixes = "linear", ("linear:",)

    def pretrained_spec(self, name):
        return make_spec(name, Preprocess((4, 4)), ("a", "b"), 2)

    def pretrained_weights(self, name):
        return {key: value.fill_(1) for key, value in self.create(self.pretrained_spec(name)).state_dict().items()}

    def create(self, spec):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * spec.image_size**2, spec.card.output_count))


SOURCE = Linear()
"""


def test_a_new_source_takes_one_file(tmp_path, monkeypatch):
    (tmp_path / "linear_models.py").write_text(NEW_SOURCE)
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(tmp_path)])
    monkeypatch.setattr(sources, "sources", sources.sources.__wrapped__)
    model = named_classifier("linear:any")
    assert model(torch.ones(1, 3, 8, 8)).tolist() == [[49, 49]]
    prepare_for_training(model, ("x", "y", "z"), (3, 8, 8))
    assert torch.equal(robustvit.load(saved(model, tmp_path / "x.ckpt"))(IMAGE), model(IMAGE))
