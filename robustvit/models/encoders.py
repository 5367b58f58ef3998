"""Published encoders: as they are, and as zero-shot classifiers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from robustvit.errors import InputError
from robustvit.models.build import with_head
from robustvit.models.checkpoint import Checkpoint
from robustvit.models.class_names import Classes, flagged_classes, users_classes
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.heads import ZeroShot, embeddings_in
from robustvit.models.normalisation import with_users_normalisation
from robustvit.models.pretrained import downloading, exported_card, named_classifier, pretrained_run
from robustvit.models.prompts import PROMPTS, class_embeddings, class_texts
from robustvit.models.sources import absolute_name, source_of
from robustvit.models.sources.base import Texts
from robustvit.models.spec import HeadSpec, ModelSpec


def zero_shot(
    name: str, classes: Classes, prompts: Sequence[str] | None = None, *, weights: Path | str | None = None
) -> Classifier:
    """CLIP or SigLIP as a classifier of [0, 1] images, in eval mode. Its text tower runs once, and is dropped.

    Args:
        name: "hf:" and a name or a folder of transformers, or "open_clip:hf-hub:NAME" or "open_clip:local-dir:FOLDER".
        classes: Their names, in any form that `wrap` takes. An underscore reads as a space, and a wnid as its word.
        prompts: The texts that stand for a class, with {} for its name. Their embeddings are averaged. Default: those
            of `weights`, or else "a photo of a {}".
        weights: A run that hardened this encoder, in place of the published weights.
    """
    names, run = users_classes(classes), _run_of(name, weights)
    if prompts is None:
        prompts = run.spec.head.prompts if run and run.spec.head and run.spec.head.prompts else PROMPTS
    prompts = (prompts,) if isinstance(prompts, str) else tuple(prompts)
    texts = class_texts(names, prompts)
    if not source_of(name).has_text_tower(name):
        raise InputError(f"{name} has no text tower to read class names with: give it a head with robustvit.probe")
    encoder, spec, embedded = _open(name, run, texts)
    assert embedded is not None
    head = ZeroShot(class_embeddings(names, embedded.embeddings), embedded.scale, embedded.bias)
    card = spec.card.with_classes(names, len(names), "user")
    head_spec = HeadSpec("zero_shot", head.weight.shape[1], prompts=prompts)
    return with_head(encoder, head, replace(spec, card=card, head=head_spec)).eval()


def bare_encoder(name: str, weights: Path | str | None = None) -> Classifier:
    """From [0, 1] images to embeddings, in eval mode."""
    encoder, spec, _ = _open(name, _run_of(name, weights))
    with torch.no_grad():
        width = embeddings_in(encoder.eval()(torch.zeros(1, *spec.input_shape))).shape[1]
    card = spec.card.with_classes((), width, "default")
    return with_head(encoder, nn.Identity(), replace(spec, card=card, head=HeadSpec("none", width))).eval()


def is_zero_shot(name: str, pretrained: bool | str) -> bool:
    """Whether the name has a text tower, and the weights come with no head of another kind."""
    run = pretrained_run(pretrained) if isinstance(pretrained, str) else None
    is_encoder = pretrained is True or (run is not None and run.spec.head_kind in ("none", "zero_shot"))
    return is_encoder and source_of(name).has_text_tower(name)


def model_to_harden(config: ModelConfig, class_names: Sequence[str], needs_classes: bool) -> Classifier:
    """The config's model with the head that it has: its texts for the classes, its own classifier, or none."""
    config.refuse_changes("objectives that train a head", but=("classes", "prompts"))
    if config.pretrained is False:
        raise InputError("fare and tecoa harden what an encoder knows, so model.pretrained cannot be false")
    name, weights = config.name, None if config.pretrained is True else config.pretrained
    classes = flagged_classes(config.classes) if config.classes else class_names
    if config.classes or config.prompts or (needs_classes and is_zero_shot(name, config.pretrained)):
        model = zero_shot(name, classes, config.prompts, weights=weights)
    elif is_zero_shot(name, config.pretrained):
        try:
            model = zero_shot(name, classes, weights=weights)
        except InputError:
            # The folders need not be classes, as no label is read.
            model = bare_encoder(name, weights)
    elif weights or source_of(name).pretrained_spec(name).card.output_count:
        model = named_classifier(name, config.pretrained, weights_key=config.weights_key)
    else:
        model = bare_encoder(name)
    model.set_card(with_users_normalisation(model.card, config.mean, config.std))
    return model


def _run_of(name: str, weights: Path | str | None) -> Checkpoint | None:
    run = None if weights is None else pretrained_run(str(weights))
    if weights is not None and not (run and run.spec.head and run.spec.name == absolute_name(name)):
        found = f"holds {run.spec.name}" if run and run.spec.head else "is none"
        raise InputError(f"the weights of {name} must be a run that hardened it as an encoder, and {weights} {found}")
    return run


def _open(name: str, run: Checkpoint | None, texts: Sequence[str] = ()) -> tuple[nn.Module, ModelSpec, Texts | None]:
    source = source_of(name)
    # An export reads the rest of the model from there again, perhaps in another working directory.
    spec = source.pretrained_spec(absolute_name(name))
    # Building draws random weights, which must not move the caller's generator.
    with downloading(name, "check its files and the network"), torch.random.fork_rng(devices=[]):
        encoder, embedded = source.pretrained_encoder(spec, texts)
    if run is None:
        return encoder, replace(spec, card=exported_card(name, spec.card)), embedded
    hardened = run.load()
    return hardened.backbone.get_submodule("encoder"), hardened.spec, embedded
