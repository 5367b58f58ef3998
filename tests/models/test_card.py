"""The record of what a model means, on its way through copies, wrappers and checkpoints."""

import copy
import io
import pickle

import numpy as np
import pytest
import timm
import torch
import transformers
from torch import nn

import robustvit
from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.imaging.seen import Digests, SeenImages
from robustvit.models.build import new_classifier
from robustvit.models.card import ModelCard, card_of
from robustvit.models.config import ModelConfig
from robustvit.models.own import prepare_for_training, published_normalisation
from robustvit.models.pretrained import load_pretrained, starting_card
from tests import tiny
from tests.models.test_own import SHAPE, net, saved

FRAMING = Preprocess.whole(SHAPE[1:], channels=1, bit_depth=12)


def images(*hashes):
    return SeenImages(trained=Digests.of(np.array(hashes, np.uint64)))


def trained(model=None, classes=("a", "b", "c"), seen=(1, 2)):
    """The caller's model, as `fit` leaves it."""
    model = net() if model is None else model
    prepare_for_training(model, classes, SHAPE).record_training(FRAMING, images(*seen))
    return model


@pytest.mark.slow
def test_a_users_module_keeps_its_card_in_copies_and_pickles_that_need_no_robustvit():
    model, file = trained(), io.BytesIO()
    expected = ModelCard(FRAMING, ("a", "b", "c"), 3, "logits", images(1, 2))
    assert card_of(model) == card_of(copy.deepcopy(model)) == card_of(torch.compile(model)) == expected
    assert card_of(model).assumptions() == []
    assert model.state_dict().keys() == net().state_dict().keys()
    torch.jit.script(model)

    class WithoutRobustvit(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("robustvit")
            return super().find_class(module, name)

    pickle.dump(model, file)
    assert card_of(WithoutRobustvit(io.BytesIO(file.getvalue())).load()) == expected


def test_a_model_that_says_nothing_is_all_assumptions():
    card = card_of(net())
    assert (card, len(card.assumptions())) == (ModelCard(), 5)
    said = robustvit.wrap(net(), mean=0.5, std=0.5, classes=np.array(["x", "y", "z"]), outputs="logits").card
    assert said.assumptions() == card.assumptions("framing", "seen")
    assert (said.classes, said.origin("classes")) == (("x", "y", "z"), "user")


def test_a_wrapper_has_the_seen_images_inside_it_and_the_classes_that_fit():
    inner = trained(robustvit.wrap(net(), mean=0.5, std=0.25))
    card = card_of(nn.Sequential(nn.Identity(), inner, nn.Softmax(1)))
    assert (card.seen, card.preprocess, card.outputs) == (images(1, 2), FRAMING, None)
    assert (card.for_outputs(3).classes, card.for_outputs(13).classes) == (("a", "b", "c"), ())
    # The normalisation inside must not be applied again.
    batch = torch.rand(2, *SHAPE)
    assert torch.equal(prepare_for_training(nn.Sequential(inner.eval()), (), SHAPE)(batch), inner(batch))
    assert not card_of(torch.compile(inner)).normalises


def test_an_ensemble_has_seen_what_any_member_has_and_names_only_shared_classes():
    first = trained()
    card = card_of(nn.ModuleList([first, trained(seen=(3,))]))
    assert (card.seen, card.classes) == (images(1, 2, 3), ("a", "b", "c"))
    assert card_of(nn.ModuleList([first, trained(classes=("c", "b", "a"))])).classes == ()


def test_seen_images_follow_the_layers_into_a_new_model_and_add_up():
    body = trained()[:-1]
    model = nn.Sequential(body, nn.Linear(4, 2))
    assert (card_of(model).seen, card_of(model).classes) == (images(1, 2), ())
    trained(model, ("x", "y"), seen=(3,))
    assert card_of(body[0]).seen == images(1, 2, 3)


def test_a_network_that_was_trained_inside_wrap_is_never_run_without_its_normalisation():
    network, batch = net(), torch.rand(2, *SHAPE)
    wrapped = trained(robustvit.wrap(network, mean=0.5, std=0.25)).eval()
    with pytest.raises(InputError, match=r"mean \(0.5,\).*robustvit.wrap\(net\)"):
        card_of(network)
    assert robustvit.wrap(network).card == wrapped.card
    assert torch.equal(robustvit.wrap(network)(batch), wrapped(batch))


def test_a_checkpoint_gives_its_card_to_the_owners_instance(tmp_path):
    model = trained()
    path = saved(prepare_for_training(model, (), SHAPE), tmp_path / "x.ckpt")
    card = card_of(robustvit.load(path, model=net()))
    assert (card.classes, card.seen, card.outputs) == (("a", "b", "c"), images(1, 2), "logits")


def test_a_run_that_starts_from_another_inherits_its_seen_images_and_its_normalisation(tmp_path):
    first = new_classifier(ModelConfig(**tiny.MODELS["cnn"], mean=0.25, std=0.125), ("a", "b"), 16)
    first.record_training(Preprocess((16, 16)), images(1, 2))
    config = ModelConfig(**tiny.MODELS["cnn"], pretrained=str(saved(first, tmp_path / "x.ckpt")))
    second = new_classifier(config, ("x", "y", "z"), 16)
    load_pretrained(second, config.pretrained)
    assert starting_card(config).seen == second.card.seen == images(1, 2)
    assert second.card.normalisation == first.card.normalisation
    assert robustvit.load("test_resnet", weights=config.pretrained).card == first.card


def test_a_factorys_model_brings_its_seen_images():
    assert starting_card(ModelConfig(factory=f"{__name__}.trained")).seen == images(1, 2)


def test_a_model_of_transformers_names_its_own_classes(hf_folder):
    network = transformers.AutoModelForImageClassification.from_pretrained(hf_folder)
    assert robustvit.wrap(nn.Sequential(network), mean=0.5, std=0.5).card.classes == ("b", "a", "c")


def test_a_librarys_bare_classifier_is_known_to_be_published_for_normalised_images(hf_folder):
    published = timm.create_model("test_resnet"), transformers.ViTForImageClassification.from_pretrained(hf_folder)
    for network in published:
        assert published_normalisation(network) == published_normalisation(robustvit.wrap(network, outputs="logits"))
        assert published_normalisation(network) is not None
        assert published_normalisation(robustvit.wrap(network, mean=0, std=1)) is None
        assert published_normalisation(nn.Sequential(nn.BatchNorm2d(3), network)) is None


def test_a_loaded_model_can_be_given_other_names_and_keeps_its_head():
    model = robustvit.wrap(tiny.classifier("cnn", classes=2), classes=["cat", "dog"])
    assert (model.spec.class_names, model.head_names) == (("cat", "dog"), ("fc",))
    with pytest.raises(InputError, match="names 3 classes, and the model has 2"):
        robustvit.wrap(model, classes=["a", "b", "c"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufefft-shirt \r\n\r\ncafe\u0301, au lait\r\n\r\n"),
        ("list.json", '["t-shirt", "café, au lait"]'),
        ("class_to_idx.JSON", '\ufeff{"café, au lait": 1, "t-shirt": 0}'),
        ("id2label.json", '{"1": "café, au lait", "0": "t-shirt"}'),
    ],
)
def test_classes_come_from_a_file_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert robustvit.wrap(net(), classes=str(tmp_path / name)).card.classes == ("t-shirt", "café, au lait")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"classes": {"a", "b"}}, "in the order of the outputs, not a set"),
        ({"classes": "ab"}, "a list of names or a file, and ab cannot be read"),
        ({"classes": {"a": 1, "b": 2}}, "from 0 to 1"),
        ({"classes": ["a", "b", "a"]}, "'a' 2 times"),
        ({"classes": ["a"]}, "two or more"),
        ({"outputs": "scores"}, "logits or probabilities"),
        ({"std": 0.5}, "mean and std together"),
    ],
)
def test_what_cannot_be_meant_is_refused(arguments, reason):
    with pytest.raises(InputError, match=reason):
        robustvit.wrap(net(), **arguments)
