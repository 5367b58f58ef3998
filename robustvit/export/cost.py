"""How long an export will take."""

import torch

from robustvit.attacks.randomness import seeded
from robustvit.export.check import ATTACK_STEPS, TIMED_CALLS
from robustvit.export.on_device import ATTACKS
from robustvit.export.trial import BATCH_SIZE, DRAWS, Trial
from robustvit.models.classifier import Classifier
from robustvit.models.pace import images_to_time, pass_operations, pass_seconds

# Tracing and converting are Python's work, and grow with the number of layers. These are DeiT-T's.
SECONDS_A_LAYER = {"onnx": 0.1, "app": 0.1, "pt2": 0.04}


def export_seconds(classifier: Classifier, trial: Trial, format: str) -> float:
    """To convert one model, check it and, for an app, test it as on a device."""
    layers = sum(1 for _ in classifier.modules())
    size = trial.threat.resolution or classifier.spec.image_size
    draws = 1 if classifier.spec.reit is None else DRAWS
    steps = ATTACK_STEPS + (sum(ATTACKS.values()) if format == "app" else 0)
    with seeded(0):
        images = torch.rand(BATCH_SIZE, 3, size, size)
        images = images[: images_to_time(pass_operations(classifier, images), BATCH_SIZE, torch.device("cpu"))]
        on_cpu = pass_seconds(classifier, images)
        attacking = (
            on_cpu if trial.device.type == "cpu" else pass_seconds(classifier.to(trial.device), images.to(trial.device))
        )
    # The file and the model each answer a clean and an attacked image.
    checking = (4 * len(trial.images) + 2 * TIMED_CALLS) * on_cpu
    return layers * SECONDS_A_LAYER[format] + checking + len(trial.images) * 2 * steps * draws * attacking
