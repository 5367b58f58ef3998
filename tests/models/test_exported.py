"""A model in its library's own form still means what its checkpoint does."""

import pytest
import torch
import torchvision

import robustvit
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.models.exported import state_dict_with_spec, write_card
from robustvit.models.own import prepare_for_training
from robustvit.models.pretrained import load_pretrained, starting_card
from robustvit.models.sources import source_of
from tests import tiny
from tests.models.test_card import images

FRAMING = Preprocess((12, 12), crop_fraction=1.0, native_size=8, bit_depth=12)
SHUFFLENET = "torchvision:shufflenet_v2_x0_5"


def require_same_meaning(model, config):
    weights = None if config.pretrained is True else config.pretrained
    batch, again = tiny.batch(size=12)[0], robustvit.load(config.name, weights=weights)
    torch.testing.assert_close(again(batch), model.eval()(batch))
    assert (again.card, again.card.assumptions()) == (model.card, [])
    start = new_classifier(config, ("x", "y", "z"), 12)
    load_pretrained(start, config.pretrained)
    assert starting_card(config).seen == start.card.seen == images(1, 2)
    assert start.card.normalisation == model.card.normalisation


def trained(config):
    model = new_classifier(config, ("b", "a"), 12)
    model.record_training(FRAMING, images(1, 2))
    return model


@pytest.mark.parametrize("library", ["timm", "transformers"])
@pytest.mark.slow
def test_a_folder_keeps_the_card(tmp_path, hf_folder, library):
    name = "test_resnet" if library == "timm" else f"hf:{hf_folder}"
    model, source = trained(ModelConfig(name, image_size=16, mean=[0.25] * 3, std=0.5)), source_of(name)
    source.save(model, tmp_path)
    write_card(tmp_path, model.card)
    require_same_meaning(model, ModelConfig(f"{source.folder_prefix}{tmp_path}"))


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.slow
def test_a_state_dict_keeps_the_card_and_the_input_size_and_still_loads_in_torchvision(tmp_path, is_own):
    theirs = torchvision.models.shufflenet_v2_x0_5(num_classes=2)
    if is_own:
        model = prepare_for_training(theirs, ("b", "a"), (3, 12, 12))
        model.record_training(FRAMING, images(1, 2))
    else:
        model = trained(ModelConfig(SHUFFLENET, image_size=40, mean=0.25, std=0.5))
    torch.nn.init.normal_(model.backbone.fc.weight, std=1e6)
    torch.save(state_dict_with_spec(model), tmp_path / "x.pth")
    theirs.load_state_dict(torch.load(tmp_path / "x.pth"))
    require_same_meaning(model, ModelConfig(SHUFFLENET, str(tmp_path / "x.pth")))
