"""Fitting the head before anything else moves (Kumar et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from tqdm.auto import tqdm

from robustvit.errors import InputError, require_range
from robustvit.models.classifier import Classifier
from robustvit.models.heads import logistic_regression
from robustvit.models.speedups import attack_mode
from robustvit.strategies.modifier import Modifier, require_labels
from robustvit.strategies.objective import Objective

MOST_IMAGES = 10_000


@dataclass(eq=False, kw_only=True)
class HeadFirst(Modifier):
    """Before the first step, the head is fitted to clean images' features. A random one's gradients would harm them.

    Args:
        penalty: On the sum of the head's squared weights, for features of unit deviation.
    """

    penalty: float = 0.1

    def __post_init__(self) -> None:
        require_range("head_first.penalty", self.penalty, 1e-6)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_labels("head_first", objective)
        if classifier.card.multi_label:
            raise InputError("head_first fits one class for each image: with many labels, give --head_first=false")
        heads = list(classifier.head().values())
        if len(heads) != 1 or not isinstance(heads[0], nn.Linear) or heads[0].bias is None:
            raise InputError(
                f"head_first needs a library's model that ends in one linear layer, and {classifier.spec.name} is "
                "none: give --head_first=false"
            )
        if not all(weight.requires_grad for weight in heads[0].parameters()):
            raise InputError("head_first would change the head, which is frozen: give --head_first=false")

    @torch.no_grad()
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.global_step:
            return
        (head,) = pl_module.classifier.head().values()
        features, labels = _features(pl_module.classifier, trainer.train_dataloader, not trainer.is_global_zero)
        fitted = logistic_regression(features, labels, max(head.out_features, 2), self.penalty)
        if head.out_features == 1:
            # A single output is the second class's logit less the first's.
            fitted = fitted[0].diff(dim=0), fitted[1].diff()
        for weight, value in zip((head.weight, head.bias), fitted, strict=True):
            # Each rank has fitted its own share of the images.
            weight.copy_(trainer.strategy.reduce(value.contiguous(), reduce_op="mean"))


def _features(classifier: Classifier, loader: Any, quietly: bool) -> tuple[Tensor, Tensor]:
    features, labels, count = [], [], 0
    with attack_mode(classifier):
        for images, batch_labels in tqdm(loader, "Fitting the head", delay=2, leave=False, disable=quietly):
            features.append(classifier.features(images))
            labels.append(batch_labels)
            if (count := count + len(images)) >= MOST_IMAGES:
                break
    return torch.cat(features), torch.cat(labels)
