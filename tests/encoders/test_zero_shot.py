import json
import shutil

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from torch.nn import functional as F

import robustvit
from robustvit import InputError
from robustvit.commands import main
from robustvit.data.known import known_set
from robustvit.models.prepared import prepare_weights
from robustvit.models.prompts import class_texts
from robustvit.models.sources import open_clip_models
from robustvit.models.sources.base import folder_in
from robustvit.results.store import read_report
from tests.encoders import libraries

pytestmark = pytest.mark.slow
CLASSES = ["hat", "shoes"]


@pytest.mark.parametrize("kind", ["siglip", "clip", "open_clip"])
def test_logits_from_files_are_the_librarys_own(published, photos, kind):
    files, state = sorted(photos.glob("test/*/*")), torch.get_rng_state()
    model = robustvit.zero_shot(published[kind], CLASSES)
    assert torch.equal(torch.get_rng_state(), state)
    expected = libraries.zero_shot_logits(published[kind], files, ["a photo of a hat", "a photo of a shoes"])
    # transformers resizes with torchvision, which rounds a few pixels another way than Pillow.
    within = (1e-4 if kind == "open_clip" else 0.03) * expected.std(0).min()
    torch.testing.assert_close(model(libraries.shown_to(model, files)), expected, rtol=1e-5, atol=within)
    assert not any("text" in name for name in model.state_dict())


@pytest.mark.parametrize(
    ("name", "repository", "weights"),
    [
        ("hf:{}", "google/siglip-base-patch16-224", "model.safetensors"),
        ("open_clip:hf-hub:{}", "timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
    ],
)
def test_real_weights_give_their_librarys_logits(real_data, name, repository, weights):
    if not isinstance(try_to_load_from_cache(repository, weights), str):
        pytest.skip(f"{repository} has not been downloaded")
    name, files = name.format(repository), sorted(real_data.glob("samples/imagenet/val/*/*"))[:3]
    wnids = [file.parent.name for file in files]
    model = robustvit.zero_shot(name, wnids)
    logits = model(libraries.shown_to(model, files))
    expected = libraries.zero_shot_logits(name, files, class_texts(wnids, ["a photo of a {}"]))
    torch.testing.assert_close(logits, expected, rtol=0, atol=0.02)
    assert logits.argmax(1).tolist() == [0, 1, 2]


def test_prompts_are_normalised_then_averaged_then_normalised(published):
    prompts = ["a photo of a {}", "a drawing of {}"]
    heads = [robustvit.zero_shot(published["clip"], CLASSES, each).backbone.head.weight for each in (*prompts, prompts)]
    expected = heads[0].norm(dim=1, keepdim=True) * F.normalize(heads[0] + heads[1], dim=1)
    torch.testing.assert_close(heads[2], expected)


def test_each_of_imagenets_classes_has_a_text_of_its_own():
    texts = class_texts(known_set("imagenet").class_names, ["{}"])
    assert (texts[0], len(set(texts))) == ("tench", 1000)


@pytest.mark.parametrize(
    ("kind", "classes", "prompts", "cause"),
    [
        ("clip", CLASSES, ["a photo"], "'a photo' has no {}"),
        ("clip", CLASSES, [], "prompts is empty"),
        ("clip", ["0", "1"], ["{}"], "'0' has none"),
        ("clip", ["n01440764", "n00000000"], ["{}"], "'n00000000' has none"),
        ("open_clip", ["Hat", "top", "hat"], ["{}"], "'Hat' and 'hat' as one text"),
        ("siglip", ["top_hat", "top hat"], ["{}"], "as one text"),
        ("dino", CLASSES, ["{}"], "no text tower.*probe"),
    ],
)
def test_bad_classes_and_prompts_are_named(published, kind, classes, prompts, cause):
    with pytest.raises(InputError, match=cause):
        robustvit.zero_shot(published[kind], classes, prompts)


def test_a_missing_extra_and_a_name_of_another_form_are_explained(monkeypatch):
    with pytest.raises(InputError, match="followed by local-dir:FOLDER or hf-hub:NAME"):
        robustvit.zero_shot("open_clip:ViT-B-32", CLASSES)
    monkeypatch.setattr(open_clip_models, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'robustvit\[open-clip\]'"):
        robustvit.zero_shot("open_clip:local-dir:clip", CLASSES)


@pytest.mark.parametrize("kind", ["open_clip", "clip"])
def test_a_folder_with_no_weights_gives_no_random_model(published, tmp_path, kind):
    shutil.copytree(folder_in(published[kind]), tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(InputError, match="cannot get the pretrained weights"):
        robustvit.zero_shot(f"{published[kind].rpartition(':')[0]}:{tmp_path / 'copy'}", CLASSES)


@pytest.mark.parametrize("library", ["open_clip", "clip"])
def test_a_models_own_code_never_runs_even_if_its_user_would_say_yes(published, tmp_path, monkeypatch, library):
    folder = shutil.copytree(folder_in(published[library]), tmp_path / "copy")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(own))
    if library == "open_clip":
        config = json.loads((folder / "open_clip_config.json").read_text())
        config["model_cfg"]["text_cfg"] |= {"hf_tokenizer_name": "own", "tokenizer_kwargs": {"trust_remote_code": True}}
        (folder / "open_clip_config.json").write_text(json.dumps(config))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    with pytest.raises(InputError):
        robustvit.zero_shot(f"{published[library].rpartition(':')[0]}:{folder}", CLASSES)
    assert not (tmp_path / "ran").exists()


def test_the_command_takes_its_classes_from_the_folders_unless_it_is_given_some(published, photos, tmp_path):
    def evaluate(out, *flags):
        data = ["--data.name=folder", f"--data.root={photos}", "--suite=quick", "--eps=1/255"]
        main(["evaluate", f"--model.name={published['open_clip']}", *data, f"--out={tmp_path / out}", *flags])
        return read_report(tmp_path / out)

    files, labels = sorted(photos.glob("test/*/*")), torch.arange(8) // 4
    right = libraries.zero_shot_logits(published["open_clip"], files, ["a photo of a hat", "a photo of a shoes"])
    report = evaluate("folders")
    assert report.clean_accuracy == (right.argmax(1) == labels).double().mean()
    assert str(report.threat) == "L-inf 1/255 at 16 px"

    report = evaluate("given", "--model.classes=[top,shoes,hat]", "--model.prompts=['my {}']")
    right = libraries.zero_shot_logits(published["open_clip"], files, ["my hat", "my shoes", "my top"])
    assert report.clean_accuracy == (right.argmax(1) == labels).double().mean()
    assert "my {}" in report.command


def test_prepare_copies_all_that_zero_shot_needs(published, tmp_path, monkeypatch):
    name = published["open_clip"]
    with monkeypatch.context() as patch:
        # The first answer says that it is on the hub, and the rest let it be read from its folder.
        answers = iter([None, "on/hub"])
        patch.setattr(open_clip_models.SOURCE, "repository", lambda name: next(answers, None))
        copy = prepare_weights(name, tmp_path)["model.name"]
    images = torch.rand(2, 3, 16, 16)
    assert torch.equal(robustvit.zero_shot(copy, CLASSES)(images), robustvit.zero_shot(name, CLASSES)(images))
