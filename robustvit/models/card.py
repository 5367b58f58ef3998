"""What a model means: the record that travels with it, a user's own class too. Importing this needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from robustvit.errors import InputError
from robustvit.imaging.preprocess import ChannelOrder, Preprocess
from robustvit.imaging.seen import SeenImages

if TYPE_CHECKING:
    from torch import nn

Outputs = Literal["logits", "probabilities"]
# "file" is whatever recorded it: a library's description, a file of weights, or a run.
Origin = Literal["file", "user", "default"]
# The first two are the halves of the `Preprocess`.
Topic = Literal["framing", "normalisation", "classes", "outputs", "seen"]
# On a user's own module these hold plain data, so that a pickle of it loads without robustvit.
_CARD, _SEEN = "_robustvit_card", "_robustvit_seen"


@dataclass(frozen=True)
class ModelCard:
    """What a model takes, what it gives, and which images it must not be scored on.

    Attributes:
        classes: In the order of the outputs, or empty if nothing names them. A single output scores the second of two.
            A model that was trained with outputs to spare has fewer classes than outputs.
        output_count: 0 until it is known.
        outputs: None until it is known.
        thresholds: Above which an output gives its class or label: one for all, one for each, or none for the usual.
        multi_label: Whether it was trained to give each output's label by itself.
        origins: A topic that is left out is a default.
        guesses: Sentences on what was assumed of the network itself. Training settles that, so no file keeps them.
    """

    preprocess: Preprocess = field(default_factory=Preprocess)
    classes: tuple[str, ...] = ()
    output_count: int = 0
    outputs: Outputs | None = None
    seen: SeenImages = field(default_factory=SeenImages, repr=False)
    origins: Mapping[Topic, Origin] = field(default_factory=dict, compare=False)
    guesses: tuple[str, ...] = field(default=(), compare=False)
    thresholds: tuple[float, ...] = ()
    multi_label: bool = False

    def origin(self, topic: Topic) -> Origin:
        return self.origins.get(topic, "default")

    @property
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...], ChannelOrder]:
        return self.preprocess.mean, self.preprocess.std, self.preprocess.channel_order

    @property
    def normalises(self) -> bool:
        mean, std, order = self.normalisation
        return any(mean) or set(std) != {1} or order != "rgb"

    def with_framing(self, framing: Preprocess, origin: Origin) -> Self:
        """With all of `framing` but its mean, std and channel order."""
        mean, std, order = self.normalisation
        return self._with("framing", origin, preprocess=replace(framing, mean=mean, std=std, channel_order=order))

    def with_normalisation(
        self, mean: Sequence[float], std: Sequence[float], channel_order: ChannelOrder, origin: Origin
    ) -> Self:
        preprocess = replace(self.preprocess, mean=tuple(mean), std=tuple(std), channel_order=channel_order)
        return self._with("normalisation", origin, preprocess=preprocess)

    def with_classes(self, classes: Sequence[str], output_count: int, origin: Origin) -> Self:
        known: Origin = origin if classes else "default"
        return self._with("classes", known, classes=tuple(classes), output_count=output_count)

    def with_outputs(self, outputs: Outputs | None, origin: Origin) -> Self:
        if outputs not in (None, *get_args(Outputs)):
            raise InputError(f"outputs must be {' or '.join(get_args(Outputs))}, not {outputs!r}")
        return self._with("outputs", origin if outputs else "default", outputs=outputs)

    def with_thresholds(self, thresholds: Any) -> Self:
        """A number, or one for each label."""
        try:
            numbers = np.asarray(thresholds, dtype=float).ravel()
        except (TypeError, ValueError):
            numbers = np.empty(0)
        if not len(numbers) or not np.isfinite(numbers).all():
            raise InputError(f"threshold must be a number, or one for each label, not {thresholds!r}")
        return replace(self, thresholds=tuple(numbers.tolist()))

    def with_seen(self, seen: SeenImages) -> Self:
        """After a later run that saw these."""
        if not seen or seen == self.seen:
            return self
        return self._with("seen", "file", seen=self.seen | seen)

    def for_outputs(self, count: int) -> Self:
        """For a model that turns out to have this many outputs. Classes that were for another number are dropped."""
        if not self.classes or max(self.output_count or len(self.classes), 2) == max(count, 2):
            return replace(self, output_count=count)
        if self.origin("classes") == "user" and not self.output_count:
            raise InputError(f"classes= names {len(self.classes)} classes, and the model has {count} outputs")
        return self.with_classes((), count, "default")

    def outputs_fit(self, classes: Sequence[str]) -> bool:
        """Whether its outputs can be kept for these classes: they are its own, or it names none and has as many."""
        return max(self.output_count, 2) == len(classes) and self.classes in ((), tuple(classes))

    def assumptions(self, *topics: Topic) -> list[str]:
        """A sentence for each of these topics, or of all, that no file or user has settled, and the `guesses`."""
        mean, std, _ = self.normalisation
        sentences: dict[Topic, str] = {
            "framing": "Nothing records how this model's photos were cut out, so the central "
            f"{self.preprocess.crop_fraction:.1%} of the short side is kept.",
            "normalisation": "Nothing records a normalisation for this model, so it is given RGB images in [0, 1]. "
            "If it was trained on normalised ones, give their mean and std.",
            "classes": "Nothing names this model's classes, so its outputs are matched to the labels by their order.",
            "outputs": "Nothing says whether this model gives logits or probabilities, so its answers decide that.",
            "seen": "Nothing records which images this model was trained on, so all are taken to be new to it.",
        }
        if self.normalises:
            sentences["normalisation"] = (
                f"The weights record no normalisation, so that of the published model is used: mean {mean}, std {std}."
            )
        if self.classes:
            sentences["classes"] = "The weights name no classes, so those of the published model are used."
        unsettled = [sentences[topic] for topic in topics or get_args(Topic) if self.origin(topic) == "default"]
        return [*unsettled, *self.guesses]

    def to_plain(self) -> dict[str, Any]:
        return {
            "preprocess": self.preprocess.to_plain(),
            "classes": list(self.classes),
            "output_count": self.output_count,
            "outputs": self.outputs,
            "seen": self.seen.to_plain(),
            "origins": dict(self.origins),
            "thresholds": list(self.thresholds),
            "multi_label": self.multi_label,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        preprocess, seen = Preprocess.from_plain(plain["preprocess"]), SeenImages.from_plain(plain["seen"])
        card = cls(preprocess, tuple(plain["classes"]), plain["output_count"], plain["outputs"], seen, plain["origins"])
        return replace(card, thresholds=tuple(plain.get("thresholds", ())), multi_label=plain.get("multi_label", False))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # It never changes, and can hold millions of digests.
        return self

    def _with(self, topic: Topic, origin: Origin, **fields: Any) -> Self:
        return replace(self, origins={**self.origins, topic: origin}, **fields)


class HasCard:
    """A module of robustvit's own, which applies its card's normalisation itself."""

    @property
    def card(self) -> ModelCard:
        raise NotImplementedError


def card_of(model: "nn.Module") -> ModelCard:
    """Any model's card. A wrapper gets what still holds of the models inside it: check its classes by `for_outputs`."""
    card = recorded_card(model)
    if card.normalises and not isinstance(model, HasCard):
        mean, std, _ = card.normalisation
        raise InputError(
            f"this {type(model).__name__} was trained on images less the mean {mean} and over the std {std}: "
            "give robustvit.wrap(net), which applies them"
        )
    if card.thresholds and not (isinstance(bare := _uncompiled(model), HasCard) or _CARD in vars(bare)):
        raise InputError(
            f"this {type(model).__name__} holds a model with a threshold, and may change its scale: "
            "give robustvit.wrap(model, threshold=...) for the whole"
        )
    return card


def recorded_card(model: "nn.Module") -> ModelCard:
    """As `card_of`, also for a network that still needs its card's normalisation applied."""
    card = _card_in(model) or ModelCard()
    # Layers that were trained together share one record.
    records = {id(plain): plain for layer in model.modules() if (plain := vars(layer).get(_SEEN))}
    for plain in records.values():
        card = card.with_seen(SeenImages.from_plain(plain))
    return card


def attach_card(network: "nn.Module", card: ModelCard) -> None:
    """Keep a card on any module. It survives `copy.deepcopy` and pickling, and stays out of the state dict."""
    vars(_uncompiled(network))[_CARD] = replace(card, seen=SeenImages()).to_plain()
    # With each layer, so that it follows the weights into whatever model is built from parts of this one.
    seen = card.seen.to_plain()
    for layer in network.modules():
        if list(layer.parameters(recurse=False)):
            vars(layer)[_SEEN] = seen


def _uncompiled(module: "nn.Module") -> "nn.Module":
    return dict(module.named_children()).get("_orig_mod", module)


def _card_in(module: "nn.Module") -> ModelCard | None:
    if (original := _uncompiled(module)) is not module:
        card = _card_in(original)
        return _without_normalisation(card) if card and isinstance(original, HasCard) else card
    inner = [card for child in module.children() if (card := _card_in(child))]
    if isinstance(module, HasCard):
        card = module.card
    elif _CARD in vars(module):
        card = ModelCard.from_plain(vars(module)[_CARD])
    elif inner:
        card = _of_wrapper(inner)
    else:
        return None
    for each in inner:
        card = card.with_seen(each.seen)
    return card


def _without_normalisation(card: ModelCard) -> ModelCard:
    return card.with_normalisation((0.0,), (1.0,), "rgb", card.origin("normalisation"))


def _of_wrapper(inner: list[ModelCard]) -> ModelCard:
    """The framing and the classes that the models inside agree on. What becomes of their outputs is not known."""
    first, *others = map(_without_normalisation, inner)
    card = first.with_classes(first.classes, first.output_count or len(first.classes), first.origin("classes"))
    if any(other.classes != first.classes for other in others):
        card = card.with_classes((), 0, "default")
    if any(other.preprocess != first.preprocess for other in others):
        card = card.with_framing(Preprocess(), "default")
    return card.with_outputs(None, "default")
