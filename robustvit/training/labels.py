"""Refusing, before training, an objective or an augmentation that cannot take the run's labels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.data.spec import MIXING
from robustvit.data.splits import Splits
from robustvit.errors import InputError
from robustvit.models.classifier import Classifier
from robustvit.models.speedups import frozen_copy
from robustvit.seeding import seeded
from robustvit.strategies import Objective
from robustvit.training.callbacks import is_built_in
from robustvit.training.config import FitConfig


def require_usable_labels(config: FitConfig, classifier: Classifier, splits: Splits) -> None:
    objective, names = config.objective, config.data.augmentations
    if {"randaugment", "idbh"} & set(names) and splits.shape[0] not in (1, 3):
        raise InputError(f"randaugment and idbh change colours, and these images have {splits.shape[0]} channels")
    mixing = next((name for name in names if name in MIXING), None)
    if not objective.needs_labels or not (mixing or classifier.card.multi_label):
        return
    if mixing and classifier.card.multi_label:
        raise InputError(f"{mixing} mixes one class with another, and these images have many labels")
    if objective.needs_one_class or not (is_built_in(type(objective)) or _runs(objective, classifier, splits)):
        cause = f"the soft labels of {mixing}" if mixing else "many labels for each image"
        raise InputError(f"{type(objective).__name__} cannot take {cause}: choose another objective, such as pgd")


def _runs(objective: Objective, classifier: Classifier, splits: Splits) -> bool:
    """A user's own objective is tried. One that fails on plain labels too needs a run's state, and is let through."""
    images, classes = classifier.mean.new_full((2, *splits.shape), 0.5), len(classifier.spec.class_names)
    plain = images.new_zeros(2, dtype=torch.long)

    def works(network: Classifier, labels: Tensor) -> bool:
        try:
            with seeded(0), objective.attacking():
                targets = objective.targets(images, labels)
                objective.loss(network, images, objective.perturb(network, images, targets), targets)
        except Exception:  # The user's own code can fail in any way.
            return False
        return True

    frozen, one_hot = frozen_copy(classifier), F.one_hot(plain, classes)
    unusual = one_hot if classifier.card.multi_label else one_hot.float()
    return works(frozen.for_training(), unusual) or not works(frozen.as_logits(), plain)
