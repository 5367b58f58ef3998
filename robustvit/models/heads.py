"""Heads on an encoder. Each maps embeddings (N, width) to logits, and all but the linear one hold no parameters."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.outputs import with_answers
from robustvit.models.spec import HeadSpec

REGRESSION_STEPS = 50
# CLIP's, which makes cosines into logits that cross-entropy can attack.
NEIGHBOUR_SCALE = 100


class EncoderWithHead(nn.Module):
    """From normalised images to logits, or to embeddings if the head is of the kind "none"."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head, self.training = encoder, head, encoder.training

    def forward(self, images: Tensor) -> Tensor:
        return self.head(embeddings_in(self.encoder(images)))


def embeddings_in(output: object) -> Tensor:
    """(N, width), from whatever an encoder returns."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    candidates = (output, *(getattr(output, key, None) for key in ("image_embeds", "pooler_output", "logits")))
    embeddings = next((each for each in candidates if isinstance(each, Tensor)), None)
    if embeddings is None:
        raise InputError(f"the encoder returns a {type(output).__name__} with no embeddings: return (N, width) floats")
    return embeddings.flatten(1)


class ZeroShot(nn.Module):
    """The scaled cosine with each class's text embedding, which has unit length (Radford et al. 2021)."""

    def __init__(self, texts: Tensor, scale: float = 1.0, bias: float = 0.0) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(scale * texts), nn.Buffer(texts.new_full((len(texts),), bias))

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.linear(F.normalize(embeddings, dim=1), self.weight, self.bias)


class Neighbours(nn.Module):
    """The vote of the `k` nearest in a gallery, by cosine. Of classes that tie, the one with the nearest image wins.

    A vote has no gradient. So a class's logit is the mean similarity of as many of its nearest images as make a
    majority, and the winner's is raised to the top where it is not there already. With k = 1 it always is.
    """

    def __init__(self, gallery: Tensor, labels: Tensor, classes: int, k: int) -> None:
        super().__init__()
        self.gallery, self.labels = nn.Buffer(F.normalize(gallery, dim=1)), nn.Buffer(labels)
        self.classes, self.k = classes, k

    def forward(self, embeddings: Tensor) -> Tensor:
        similarities = F.normalize(embeddings, dim=1) @ self.gallery.T
        scores = self._class_scores(similarities)
        return NEIGHBOUR_SCALE * (scores if self.k == 1 else with_answers(scores, self._vote(similarities)))

    def _class_scores(self, similarities: Tensor) -> Tensor:
        labels, nearest = self.labels.expand_as(similarities), []
        # Below any cosine, for a class that has run out of images.
        floor = similarities.new_full((similarities.shape[0], self.classes), -2)
        rows = torch.arange(labels.shape[1], device=labels.device).expand_as(labels)
        for _ in range(self.k // 2 + 1):
            nearest.append(floor.scatter_reduce(1, labels, similarities, "amax"))
            # One image of each class leaves, even where copies tie.
            tied = rows.where(similarities == nearest[-1].gather(1, labels), -1)
            leaving = floor.long().scatter_reduce(1, labels, tied, "amax").gather(1, labels)
            similarities = similarities.masked_fill(rows == leaving, -2)
        return torch.stack(nearest).mean(0)

    def _vote(self, similarities: Tensor) -> Tensor:
        voters = self.labels[similarities.detach().topk(self.k).indices]
        support = (voters[:, :, None] == voters[:, None, :]).sum(2)
        # argmax takes the first of equals, and the voters are in order of nearness.
        return voters.gather(1, support.argmax(1, keepdim=True)).squeeze(1)


def blank_head(spec: HeadSpec, classes: int) -> nn.Module:
    """Of the right shape to take stored weights."""
    if spec.kind == "zero_shot":
        return ZeroShot(torch.zeros(classes, spec.width))
    if spec.kind == "neighbours":
        return Neighbours(torch.zeros(spec.gallery, spec.width), torch.zeros(spec.gallery).long(), classes, spec.k)
    return nn.Linear(spec.width, classes) if spec.kind == "linear" else nn.Identity()


def logistic_regression(features: Tensor, labels: Tensor, classes: int, penalty: float) -> tuple[Tensor, Tensor]:
    """Weights (classes, width) and biases, for the features as they are given."""
    centre, scale = features.mean(0), features.std(0, correction=0).mean().clamp_min(1e-6)
    standard = (features - centre) / scale
    weight, bias = (features.new_zeros(shape, requires_grad=True) for shape in ((classes, len(centre)), (classes,)))
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=REGRESSION_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(F.linear(standard, weight, bias), labels) + penalty * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    scaled = weight.detach() / scale
    return scaled, bias.detach() - scaled @ centre
