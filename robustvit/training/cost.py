"""Stands in until reproduction/cost.py reads estimate.py."""

import torch

from robustvit.data.catalogue import Splits
from robustvit.models.build import build
from robustvit.training.config import FitConfig
from robustvit.training.estimate import Pace, measure_pace, training_seconds

__all__ = ["Pace", "rehearse", "training_seconds"]


def rehearse(config: FitConfig, dataset: Splits) -> Pace:
    with torch.random.fork_rng(devices=[]):
        classifier = build(config.model.spec(dataset.class_names, dataset.size, config.reit))
        return measure_pace(config, classifier, torch.rand(config.data.batch_size, *dataset.shape))
