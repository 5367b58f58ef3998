"""How long an export will take."""

from copy import deepcopy

import torch

from robustvit.export.check import ATTACK_STEPS, TIMED_CALLS
from robustvit.export.on_device import ATTACKS
from robustvit.export.trial import BATCH_SIZE, DRAWS, Trial
from robustvit.models.classifier import Classifier
from robustvit.models.timing import images_to_time, pass_operations, pass_seconds
from robustvit.seeding import seeded

# Tracing and converting are Python's work, and grow with the number of layers. These are DeiT-T's.
SECONDS_A_LAYER = {"onnx": 0.1, "app": 0.1, "pt2": 0.04, "library": 0.0}


def export_seconds(classifier: Classifier, trial: Trial, format: str) -> float:
    """To convert one model, check it and, for an app, test it as on a device."""
    layers = sum(1 for _ in classifier.modules())
    draws = 1 if classifier.spec.reit is None else DRAWS
    steps = {"app": ATTACK_STEPS + sum(ATTACKS.values()), "library": 0}.get(format, ATTACK_STEPS)
    with seeded(0):
        images = torch.rand(BATCH_SIZE, *trial.images.shape(trial.threat.resolution or classifier.spec.image_size))
        images = images[: images_to_time(pass_operations(classifier, images), BATCH_SIZE, torch.device("cpu"))]
        on_cpu = pass_seconds(classifier, images)
        is_here = trial.device.type == "cpu"
        attacking = on_cpu if is_here else pass_seconds(deepcopy(classifier).to(trial.device), images.to(trial.device))
    # The file and the model each answer a clean and an attacked image.
    checking = (4 * len(trial.images) + 2 * TIMED_CALLS) * on_cpu
    return layers * SECONDS_A_LAYER[format] + checking + len(trial.images) * 2 * steps * draws * attacking
