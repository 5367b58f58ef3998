"""Stands in until reproduction/cost.py reads estimate.py."""

import torch

from robustvit.data.splits import Splits
from robustvit.models.build import new_classifier
from robustvit.training.config import FitConfig
from robustvit.training.estimate import Pace, measure_pace, training_seconds

__all__ = ["Pace", "rehearse", "training_seconds"]


def rehearse(config: FitConfig, dataset: Splits) -> Pace:
    with torch.random.fork_rng(devices=[]):
        classifier = new_classifier(config.model, dataset.class_names, dataset.size, config.reit)
        return measure_pace(config, classifier, torch.rand(config.data.batch_size, *dataset.shape))
