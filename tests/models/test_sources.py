"""Models from transformers, torchvision and timm's folders, against each library's own pipeline."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import robustvit
from robustvit.data.images import read_class_folders
from robustvit.errors import InputError
from robustvit.evaluation.crops import read_cropped
from robustvit.models.build import ModelConfig, build
from robustvit.models.own import adopt
from robustvit.models.pretrained import load_pretrained
from robustvit.models.sources import hf_models, source_of
from robustvit.models.spec import ModelSpec
from tests.models.test_own import saved

PIXELS = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
IMAGE = torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255


def test_a_folder_of_transformers_gives_its_own_logits_classes_and_crop(hf_folder):
    model = robustvit.load(f"hf:{hf_folder}")
    theirs = transformers.AutoModelForImageClassification.from_pretrained(hf_folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(hf_folder)(PIXELS, do_resize=False, return_tensors="pt")
    torch.testing.assert_close(model(IMAGE), theirs(**inputs).logits, rtol=0, atol=1e-4)
    torch.testing.assert_close(theirs.classifier(model.features(IMAGE)), model(IMAGE))
    assert (model.spec.class_names, model.spec.crop.fraction, model.spec.crop.mode) == (
        ("b", "a", "c"),
        0.8,
        "center, floored",
    )
    from_file = robustvit.load(f"hf:{hf_folder}", weights=hf_folder / "model.safetensors")
    assert torch.equal(from_file(IMAGE), model(IMAGE))


def test_photos_are_cut_out_as_the_folders_processor_does(hf_folder, tmp_path):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 62, 3), dtype=np.uint8))
    (tmp_path / "a").mkdir()
    photo.save(tmp_path / "a/photo.png")
    processor = transformers.AutoImageProcessor.from_pretrained(hf_folder, do_normalize=False)
    ours = read_cropped(read_class_folders(tmp_path, ["a"]), [0], 16, robustvit.load(f"hf:{hf_folder}").spec.crop)
    torch.testing.assert_close(ours, processor(photo, return_tensors="pt").pixel_values, rtol=0, atol=2.1 / 255)


@pytest.mark.parametrize(("kind", "head"), [("clip", ("classifier",)), ("swiftformer", ("head", "dist_head"))])
def test_the_head_is_found_whatever_the_class_calls_its_body(kind, head):
    with torch.device("meta"):
        assert build(ModelSpec("hf:x", ("a", "b"), 8, (0,), (1,), {"model_type": kind})).head_names == head


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("ViT", {}, (224, "rgb", 0.5, 0.5, 1.0, "squash, floored", "bilinear")),
        ("ConvNext", {"size": {"shortest_edge": 224}}, (224, "rgb", 0.5, 0.5, 0.875, "center, floored", "bicubic")),
        (
            "DeiT",
            {"do_rescale": False, "do_normalize": False},
            (224, "rgb", 0, 0.0039216, 0.875, "squash, floored", "bicubic"),
        ),
        (
            "MobileViT",
            {"size": {"shortest_edge": 288}, "resample": 2},
            (256, "bgr", 0, 1, 0.8888, "center, floored", "bilinear"),
        ),
    ],
)
def test_each_processors_way_is_read_from_what_it_does(kind, settings, expected):
    found = hf_models._measured(getattr(transformers, f"{kind}ImageProcessor")(**settings), kind)
    crop = found["crop"]
    read = found["image_size"], found["channel_order"], found["mean"][0], found["std"][0]
    assert (*read, crop.fraction, crop.mode, crop.interpolation) == expected


def test_python_and_a_config_start_from_the_same_weights_and_the_run_needs_no_folder(hf_folder, tmp_path):
    name, classes = f"hf:{shutil.copytree(hf_folder, tmp_path / 'vit')}", ("x", "y", "z")
    torch.manual_seed(0)
    adopted = adopt(robustvit.load(name), classes, (3, 16, 16))
    configured = build(ModelConfig(name).spec(classes, 16))
    load_pretrained(configured, True)
    torch.testing.assert_close(adopted.state_dict(), configured.state_dict(), rtol=0, atol=0)
    assert (adopted.spec, adopted.backbone.config.id2label[2]) == (configured.spec, "z")
    shutil.rmtree(tmp_path / "vit")
    assert torch.equal(robustvit.load(saved(adopted, tmp_path / "x.ckpt"))(IMAGE), adopted(IMAGE))


def test_settings_that_name_code_never_reach_transformers(hf_folder):
    spec = source_of("hf:x").published(f"hf:{hf_folder}")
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


def test_a_mistyped_folder_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="is no folder"):
        robustvit.load(f"hf:{tmp_path / 'nothing'}")
    monkeypatch.setattr(hf_models, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install 'robustvit\[hf\]'"):
        robustvit.load(f"hf:{tmp_path}")


def test_torchvision_takes_its_head_from_the_file(tmp_path):
    theirs = torchvision.models.shufflenet_v2_x0_5(num_classes=4).eval()
    torch.nn.init.normal_(theirs.fc.weight, std=100)
    torch.save(theirs.state_dict(), tmp_path / "mine.pth")
    model = robustvit.load("torchvision:shufflenet_v2_x0_5", weights=tmp_path / "mine.pth")
    image = torch.rand(1, 3, 224, 224)
    expected = theirs(torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(image))
    torch.testing.assert_close(model(image), expected)
    assert adopt(model, tuple("abcd"), (3, 32, 32)).head_parameters()[0].equal(theirs.fc.weight)
    torch.testing.assert_close(robustvit.load(saved(model, tmp_path / "x.ckpt"))(image), expected)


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
