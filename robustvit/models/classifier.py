"""The network as an attacker and a user see it."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.imaging.seen import SeenImages
from robustvit.models.card import HasCard, ModelCard, Outputs, attach_card
from robustvit.models.outputs import as_logits, label_pairs, logits_in, output_tensor, threshold_values, trace_output
from robustvit.models.spec import ModelSpec


class Classifier(nn.Module, HasCard):
    """From images (N, C, H, W) in [0, 1] to the backbone's outputs. It resizes and normalises, so eps is in pixels.

    Attributes:
        head_names: Of the backbone's layers that give the logits. Empty where they are not known.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, spec: ModelSpec, head_names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.backbone, self.spec, self.head_names, self.training = backbone, spec, head_names, backbone.training
        self.set_card(spec.card)

    @property
    def card(self) -> ModelCard:
        return self.spec.card

    @property
    def keeps_framing(self) -> bool:
        """A hardened encoder goes back into pipelines that frame images as its authors did."""
        return self.spec.head is not None and self.card.origin("framing") != "default"

    def set_card(self, card: ModelCard) -> None:
        """From now on, images are normalised as it says."""
        self.spec = replace(self.spec, card=card)
        device = next((weight.device for weight in self.backbone.parameters()), None)
        for name, values in {"mean": card.preprocess.mean, "std": card.preprocess.std}.items():
            self.register_buffer(name, torch.tensor(values, device=device).view(1, -1, 1, 1), persistent=False)

    def record_training(self, framing: Preprocess, seen: SeenImages) -> None:
        """Call it before the first step. The backbone gets the card too, as that may be all that its owner keeps."""
        if self.keeps_framing:
            framing = replace(self.card.preprocess, bit_depth=framing.bit_depth, black_level=framing.black_level)
        card = replace(self.spec.card, guesses=()).with_framing(framing, "file").with_seen(seen)
        if card.origin("normalisation") == "default":
            card = card.with_normalisation(*card.normalisation, "file")
        self.set_card(card)
        attach_card(self.backbone, card)

    def forward(self, images: Tensor) -> Tensor:
        size, preprocess = self.spec.input_shape[1:], self.spec.card.preprocess
        if len(preprocess.mean) not in (1, images.shape[1]):
            raise InputError(f"mean and std are for {len(preprocess.mean)} channels, and not {images.shape[1]}")
        if not self.spec.is_own and images.shape[-2:] != size:
            shrinks = images.shape[-2] > size[0] or images.shape[-1] > size[1]
            images = F.interpolate(images, size, mode="bilinear", antialias=shrinks)
        if preprocess.channel_order == "bgr":
            images = images.flip(1)
        return logits_in(self.backbone((images - self.mean) / self.std))

    def as_logits(self) -> "Classifier":
        """The same backbone, giving (N, classes) logits whatever its outputs are, with any threshold moved to 0."""
        if self.spec.is_own or self.card.output_count == 1 or self.card.thresholds:
            return LogitsClassifier(self.backbone, self.spec, self.head_names)
        return self

    def for_training(self) -> "Classifier":
        """As `as_logits`. With many labels each has two logits, so that the objectives' losses hold as they are."""
        if self.card.multi_label:
            return LabelPairsClassifier(self.backbone, self.spec, self.head_names)
        return self.as_logits()

    def head(self) -> dict[str, nn.Module]:
        return {name: layer for name, layer in self.backbone.named_modules() if name in self.head_names}

    def head_parameters(self) -> list[nn.Parameter]:
        return [weight for layer in self.head().values() for weight in layer.parameters()]

    def features(self, images: Tensor) -> Tensor:
        """What the head reads, as (N, width). Where no head is known, the network's outputs."""
        if not (head := self.head()):
            return self(images)
        read: list[Tensor] = []
        with next(iter(head.values())).register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])):
            # Not a call of the module, which may be compiled as a whole and would then skip the hook.
            self.forward(images)
        return read[0] if read[0].ndim == 2 else read[0].flatten(2).mean(2)


def require_head(model: nn.Module) -> None:
    if isinstance(model, Classifier) and model.spec.head_kind == "none":
        raise InputError(
            "this model is an encoder with no head, so it gives no classes: make one with robustvit.probe. If it has "
            f"a text tower, evaluate takes it zero-shot as --model.name {model.spec.name} --model.pretrained RUN"
        )


class LogitsClassifier(Classifier):
    """What `Classifier.as_logits` gives. Its `card` describes itself, and its `spec.card` the backbone."""

    @property
    def card(self) -> ModelCard:
        card = self.spec.card
        outputs: Outputs | None = "logits" if card.outputs else None
        return replace(card, outputs=outputs, output_count=len(self.spec.class_names), thresholds=())

    def as_logits(self) -> Classifier:
        return self

    def forward(self, images: Tensor) -> Tensor:
        count, card = images.shape[0], self.spec.card
        if card.outputs != "probabilities":
            return self._logits(output_tensor(super().forward(images), count), None)
        traced = trace_output(super().forward, images)
        if traced.activation in ("softmax", "sigmoid"):
            # A probability that has rounded to 0 or 1 has no gradient.
            return self._logits(output_tensor(traced.pre_activation, count), None)
        return self._logits(output_tensor(traced.output, count), "probabilities")

    def _logits(self, values: Tensor, kind: Outputs | None) -> Tensor:
        card = self.spec.card

        def read(values: Tensor, kind: Outputs | None) -> Tensor:
            return values.logit(1e-7) if card.multi_label and kind == "probabilities" else as_logits(values, kind)

        if not card.thresholds:
            return read(values, kind)
        at_threshold = threshold_values(card.thresholds, values.shape[1], card.multi_label).to(values.device)
        has_two_classes = values.shape[1] == 2 and not card.multi_label
        return read(values, kind) - read(at_threshold, "probabilities" if has_two_classes else card.outputs)


class LabelPairsClassifier(LogitsClassifier):
    """What `Classifier.for_training` gives for many labels. Its logits are (N, 2, labels)."""

    def forward(self, images: Tensor) -> Tensor:
        return label_pairs(super().forward(images))
