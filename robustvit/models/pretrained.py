"""Weights from the hub or a file: as they are for scoring, or fitted to another size and other classes for training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from robustvit.errors import InputError, decoding, first_line
from robustvit.models.build import build, load_weights, published_spec
from robustvit.models.card import ModelCard, card_of
from robustvit.models.checkpoint import Checkpoint, NotACheckpoint, find_checkpoint, read_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.exported import read_card, spec_in
from robustvit.models.normalisation import PerChannel, with_users_normalisation
from robustvit.models.own import call_factory
from robustvit.models.safe_load import safe_load
from robustvit.models.sources import absolute_name, local_folder, source_of, sources
from robustvit.models.spec import ModelSpec
from robustvit.models.weight_files import Rename, Weights, WeightSet, read_weights, some_keys, state_dicts_in

log = logging.getLogger(__name__)
# The weights that are resampled for another size of image, patch or window.
_RESAMPLED = ("pos_embed", "position_embedding", "position_bias_table", "patch_embed.proj.weight")


def named_classifier(
    name: str,
    pretrained: bool | str = True,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    weights_key: str | None = None,
) -> Classifier:
    """A model at its own input size, in eval mode. It has exactly the given weights, with their head."""
    if isinstance(pretrained, bool):
        if weights_key is not None:
            raise InputError("weights_key chooses among the weights in a file, and no file is given")
        classifier = build(published_spec(name))
        if pretrained:
            load_weights(classifier, _published_weights(name), "the published weights")
            classifier.set_card(exported_card(name, classifier.card))
    elif run := pretrained_run(pretrained, weights_key):
        if run.spec.name.partition(".")[0] not in (name.partition(".")[0], absolute_name(name).partition(".")[0]):
            raise InputError(f"{run.path} holds a {run.spec.name}, not a {name}: give it as the checkpoint")
        classifier = run.load()
    else:
        path = Path(pretrained).expanduser()
        with _naming_the_nearest(path, name):
            classifier = _with_weights_of(path, name, weights_key)
    classifier.set_card(with_users_normalisation(classifier.card, mean, std))
    if classifier.card.origin("normalisation") == "default":
        source_of(name).check_weights(classifier)
    return classifier.eval()


def load_pretrained(classifier: Classifier, source: bool | str, weights_key: str | None = None) -> None:
    """Load every weight but a head for other classes, or refuse. True is the hub, and False loads nothing.

    The classifier also takes the normalisation that a file records, unless the user gave one, and a run's seen images.
    """
    spec = classifier.spec
    if source is False:
        return
    if source is True and not (spec.is_own or source_of(spec.name).has_published_weights):
        log.info("%s has no published weights, so it starts at random", spec.name)
    elif source is True:
        # The head of one of timm's own names serves any classes of its number.
        published = source_of(spec.name).pretrained_spec(spec.name).card if ":" in spec.name else ModelCard()
        theirs = exported_card(spec.name, published)
        _start_from(classifier, _published_weights(spec.name), theirs, "the published weights")
    elif run := pretrained_run(source, weights_key):
        if run.spec.head:
            raise InputError(
                f"{run.path} holds an encoder, which only fare and tecoa start from: "
                "export it with --format library, and give that folder as the model"
            )
        _take_input_and_design(classifier, run.spec)
        _start_from(classifier, run.weights, run.card, f"the weights in {source}")
    else:
        with _naming_the_nearest(path := Path(source).expanduser(), spec.name):
            found = read_weights(path, classifier.backbone.state_dict().keys(), weights_key, rename=_own_keys(spec))
            stored = _spec_from_file(spec, found)
            for guess in stored.card.guesses:
                log.info(guess)
            _take_input_and_design(classifier, stored)
            _start_from(classifier, found.weights, stored.card, f"the weights in {source}")
        is_guessed = stored.card.origin("normalisation") == "default" and spec.card.origin("normalisation") != "user"
        if is_guessed and not spec.is_own:
            source_of(spec.name).check_weights(classifier)


def _take_input_and_design(classifier: Classifier, stored: ModelSpec) -> None:
    """Normalise as the weights expect, unless the user says how, and become the variant that they are for."""
    card = classifier.card
    mean, std, order = stored.card.normalisation
    is_known = stored.card.origin("normalisation") != "default" or (mean, std, order) != card.normalisation
    if is_known and card.origin("normalisation") != "user":
        # RGB is only the default of model.channel_order.
        order = "bgr" if order == "bgr" else card.preprocess.channel_order
        classifier.set_card(card.with_normalisation(mean, std, order, "file"))
    take_design(classifier, stored)


def take_design(classifier: Classifier, stored: ModelSpec) -> None:
    """Become the variant of the network that these weights are for."""
    spec = classifier.spec
    if spec.is_own:
        return
    source_of(spec.name).check_weights_name(spec.name, stored.name)
    decided = source_of(spec.name).weights_arguments
    if taken := {key: value for key, value in stored.arguments.items() if key in decided}:
        classifier.spec = replace(classifier.spec, arguments=taken | spec.arguments)
        classifier.backbone = build(classifier.spec).backbone


def _start_from(classifier: Classifier, weights: Weights, theirs: ModelCard, origin: str) -> None:
    classifier.set_card(classifier.card.with_seen(theirs.seen))
    head, fresh = _head_keys(classifier), classifier.backbone.state_dict()
    same_shape = all(key in weights and weights[key].shape == fresh[key].shape for key in head)
    if not same_shape or (theirs.origin("classes") != "default" and theirs.classes != classifier.card.classes):
        weights = weights | {key: fresh[key] for key in head}
    load_weights(classifier, weights, origin)


def _own_keys(spec: ModelSpec) -> Rename:
    return str if spec.is_own else source_of(spec.name).own_key


@contextmanager
def _naming_the_nearest(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        holders = state_dicts_in(safe_load(path), path).values()
        nearest = next(filter(None, (source.nearest_name(each) for source in sources() for each in holders)), None)
        if nearest is None or name.startswith(nearest):
            raise
        raise InputError(f"{error}. The nearest known network is {nearest}") from error


def starting_card(config: ModelConfig) -> ModelCard:
    """What is known of the weights that a run starts from: above all, the images that they have seen."""
    if isinstance(config.pretrained, str):
        if run := pretrained_run(config.pretrained):
            return run.card
        path = Path(config.pretrained).expanduser()
        exported = spec_in(safe_load(path), path)
        return exported.card if exported else ModelCard()
    if config.factory is not None:
        with torch.random.fork_rng(devices=[]):
            return card_of(call_factory(config.factory))
    return exported_card(config.name, ModelCard()) if config.pretrained else ModelCard()


def pretrained_run(pretrained: str, weights_key: str | None = None) -> Checkpoint | None:
    """The checkpoint that `model.pretrained` names, or None for other weights. Content decides, and not the suffix."""
    path = Path(pretrained).expanduser()
    if not path.exists():
        raise InputError(f"model.pretrained is true, false or a file of weights, and {path} does not exist")
    try:
        run = read_checkpoint(find_checkpoint(path))
    except NotACheckpoint:
        return None
    if weights_key is not None:
        raise InputError(f"{run.path} is a run of robustvit's, which has one set of weights: leave out weights_key")
    return run


def _with_weights_of(path: Path, name: str, weights_key: str | None) -> Classifier:
    # A head of any size shows which keys to look for.
    published, origin = source_of(name).pretrained_spec(name), f"the weights in {path}"
    probe = build(replace(published, card=published.card.with_classes((), 2, "default")))
    found = read_weights(
        path, probe.backbone.state_dict().keys(), weights_key, to_score=True, rename=_own_keys(published)
    )
    spec, outputs = _spec_from_file(published, found), _head_size(found.weights, probe, origin)
    card = spec.card.for_outputs(outputs)
    if not card.classes and outputs == published.card.output_count:
        card = card.with_classes(published.card.classes, outputs, "default")
    classifier = build(replace(spec, card=card))
    for key, own in classifier.backbone.state_dict().items():
        if any(part in key for part in _RESAMPLED) and found.weights.get(key, own).numel() != own.numel():
            raise InputError(
                f"{origin} are for another size than {name}: their {key} is {tuple(found.weights[key].shape)}, "
                f"not {tuple(own.shape)}. Build their model in a function, and give that as --model.factory"
            )
    load_weights(classifier, found.weights, origin)
    return classifier


def _spec_from_file(spec: ModelSpec, found: WeightSet) -> ModelSpec:
    """For weights that need not be the published ones, so whatever their file does not record is only assumed."""
    if exported := found.exported:
        if exported.name == spec.name or spec.is_own:
            return exported
        source = source_of(spec.name)
        source.check_weights_name(spec.name, exported.name)
        spec = replace(source.resized_spec(spec, exported.image_size), card=exported.card, shape=exported.shape)
        return source.spec_from_args(spec, {})
    spec = replace(spec, card=replace(spec.card, origins={"outputs": "file"}))
    if not spec.is_own:
        with decoding(f"`args` beside {found.name or 'the weights'}"):
            spec = source_of(spec.name).spec_from_weights(spec, found)
    card = spec.card.with_classes(found.classes, len(found.classes), "file")
    if found.normalisation:
        card = card.with_normalisation(*found.normalisation, card.preprocess.channel_order, "file")
    return replace(spec, card=card)


def exported_card(name: str, published: ModelCard) -> ModelCard:
    """With what `export` left in the folder that `name` points to. The library's own files have the last word."""
    if (folder := local_folder(name)) is None or (exported := read_card(folder)) is None:
        return published
    card = published.with_framing(exported.preprocess, "file").with_seen(exported.seen)
    # A library has no place for the two classes of a single output.
    is_unnamed = not card.classes and card.output_count in (0, exported.output_count)
    return card.with_classes(exported.classes, exported.output_count, "file") if is_unnamed else card


def _head_size(weights: Weights, classifier: Classifier, origin: str) -> int:
    """Older files keep under `head` what timm now calls `head.fc`, and timm renames it as it loads them."""
    names = [key for key in _head_keys(classifier) if key.endswith("weight")]
    for key in (*names, *(f"{name.partition('.')[0]}.weight" for name in names)):
        if key in weights:
            return len(weights[key])
    raise InputError(
        f"{origin} lack the head of {classifier.spec.name}, {some_keys(names)}. Their last keys: "
        f"{some_keys(reversed(weights))}. Train a head with `robustvit fit`, or give your model as --model.factory"
    )


def _head_keys(classifier: Classifier) -> list[str]:
    return [key for key in classifier.backbone.state_dict() if key.rpartition(".")[0] in classifier.head_names]


def _published_weights(name: str) -> Weights:
    with downloading(
        name, "give a file with --model.pretrained=FILE, or start at random with --model.pretrained=false"
    ):
        return source_of(name).pretrained_weights(name)


@contextmanager
def downloading(name: str, cure: str) -> Iterator[None]:
    # The hub's client warns of each retry, and asks for a token.
    hub_log = logging.getLogger("huggingface_hub")
    level = hub_log.level
    hub_log.setLevel(logging.ERROR)
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise InputError(f"cannot get the pretrained weights of {name} ({first_line(error)[:100]}): {cure}") from error
    finally:
        hub_log.setLevel(level)
