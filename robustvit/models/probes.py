"""A head on a frozen encoder, made from labelled images whose embeddings are computed once."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from robustvit.data.eval_sets import open_gallery
from robustvit.data.images import ImageSet
from robustvit.data.threads import progress
from robustvit.errors import InputError, first_line, require_range
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.build import with_head
from robustvit.models.classifier import Classifier
from robustvit.models.encoders import bare_encoder
from robustvit.models.heads import Neighbours, logistic_regression
from robustvit.models.own import require_module, wrap
from robustvit.models.spec import HeadSpec
from robustvit.models.state import evaluating

MOST_NEIGHBOURS = 200


def probe(
    encoder: nn.Module | str,
    data: Any,
    head: Literal["linear", "neighbours"] = "linear",
    *,
    k: int = 1,
    penalty: float = 0.1,
    batch_size: int = 64,
) -> Classifier:
    """An encoder as a classifier of [0, 1] images, in eval mode. It shares the encoder's weights, and changes none.

    The images of `data` count as seen, so `evaluate` leaves them and their copies out. A GPU is used if there is one.

    Args:
        encoder: A name such as "hf:facebook/dinov2-small", a model from robustvit, whose head is left out, or any
            module from [0, 1] images to embeddings. `robustvit.wrap` puts a normalisation inside.
        data: A Dataset or DataLoader of (image, label), a pair of tensors, a path, or a known set's name. Of a set
            with parts, the training part is taken.
        head: "linear" is logistic regression. "neighbours" is the vote of the `k` nearest images, by cosine.
        k: With 1, the model's accuracy is recall at 1.
        penalty: On the sum of a linear head's squared weights, for embeddings of unit deviation.
        batch_size: Images in one pass.

    >>> gallery, labels = torch.eye(3).view(3, 3, 1, 1), torch.tensor([0, 1, 2])  # A red, a green and a blue pixel.
    >>> model = probe(nn.Flatten(), (gallery, labels), head="neighbours")
    >>> model(torch.tensor([0.2, 0.9, 0.4]).view(1, 3, 1, 1)).argmax(1)
    tensor([1])
    """
    if head not in ("linear", "neighbours"):
        raise InputError(f"head must be linear or neighbours, not {head!r}")
    if k != 1 and head == "linear":
        raise InputError("k counts neighbours: add head='neighbours'")
    require_range("penalty", penalty, 1e-6)
    require_range("batch_size", batch_size, 1)
    bare = _without_head(encoder)
    gallery, seen = open_gallery(data, bare.card.preprocess)
    images, names = gallery.images, gallery.class_names
    require_range("k", k, 1, min(len(images), MOST_NEIGHBOURS))
    card = bare.card.with_seen(seen).with_outputs("logits", "file")
    if card.preprocess.size is None:
        card = card.with_framing(card.preprocess.at(images.shape(gallery.native_size)[1:]), "default")

    embeddings, labels = _embed(bare, images, card.preprocess, batch_size), torch.from_numpy(images.labels)
    classes, width = len(names) or int(labels.max()) + 1, embeddings.shape[1]
    layer: nn.Module
    if head == "neighbours":
        head_spec, layer = HeadSpec(head, width, len(images), k), Neighbours(embeddings, labels, classes, k)
    else:
        head_spec = HeadSpec(head, width)
        layer = nn.Linear(width, classes, device="meta")
        layer.weight, layer.bias = map(nn.Parameter, logistic_regression(embeddings, labels, classes, penalty))
    spec = replace(bare.spec, card=card.with_classes(names, classes, "file"), head=head_spec)
    return with_head(bare.backbone.get_submodule("encoder"), layer.to(bare.mean.device), spec).eval()


def _without_head(encoder: nn.Module | str) -> Classifier:
    if not isinstance(encoder, str):
        require_module(encoder)
    model = bare_encoder(encoder) if isinstance(encoder, str) else wrap(encoder)
    if model.spec.head:
        return with_head(model.backbone.get_submodule("encoder"), nn.Identity(), model.spec)
    if model.head():
        model = wrap(_Features(model))
    return with_head(model.backbone, nn.Identity(), model.spec)


class _Features(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier.features(images)


def _embed(model: Classifier, images: ImageSet, preprocess: Preprocess, batch_size: int) -> Tensor:
    device, embeddings = torch.device("cuda" if torch.cuda.is_available() else "cpu"), []
    with evaluating(model, device):
        for rows in progress(torch.arange(len(images)).split(batch_size), "Embedding the images", unit="batches"):
            batch = images.read(rows.tolist(), preprocess).to(device)
            try:
                embeddings.append(model(batch).float().cpu())
            except (RuntimeError, ValueError, AssertionError) as error:
                shape = tuple(batch.shape[1:])
                raise InputError(f"the encoder fails on images of shape {shape}: {first_line(error)}") from error
    if not all(each.isfinite().all() for each in embeddings):
        raise InputError("the encoder returns NaN or infinite embeddings for images in [0, 1]")
    return torch.cat(embeddings)
