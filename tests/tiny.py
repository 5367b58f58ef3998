"""Small models and short runs that many tests share."""

import csv

import numpy as np
import torch

from robustvit.config.settings import Settings
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.training.config import read_config
from robustvit.training.run import fit

MODELS = {
    "vit": {
        "name": "vit_tiny_patch16_224",
        "image_size": 16,
        "patch_size": 4,
        "arguments": {"embed_dim": 24, "depth": 2, "num_heads": 3},
    },
    "swin": {
        "name": "swin_tiny_patch4_window7_224",
        "image_size": 16,
        "patch_size": 2,
        "window_size": 2,
        "arguments": {"embed_dim": 12, "depths": [2, 2], "num_heads": [2, 3]},
    },
    "mobilevit": {"name": "mobilevit_xxs", "image_size": 32, "dropped_strides": 2},
    "cnn": {"name": "test_resnet", "image_size": 16},
}
FAMILIES = ["vit", "swin", "mobilevit"]


def classifier(family="vit", reit=None, classes=10):
    """With biases that are not zero, as timm's initial ones would hide a missing bias term."""
    model = new_classifier(ModelConfig(**MODELS[family]), tuple(map(str, range(classes))), 16, reit)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    return model.eval()


def batch(count=4, size=16, device="cpu"):
    return torch.rand(count, 3, size, size, device=device), torch.randint(10, (count,), device=device)


def recipes(folder):
    """Every modifier and optimiser from beyond the papers, as overrides. The extra images are written into `folder`."""
    pixels = np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype=np.uint8)
    np.savez(folder / "extra.npz", image=pixels, label=np.arange(30) % 10)
    switches = dict.fromkeys(["ema", "awp", "eps_warmup", "label_smoothing", "model__conv_stem"], True)
    switches["optimizer__name"] = "muon"
    return switches | {"data__extra": str(folder / "extra.npz"), "data__extra_share": 0.5, "data__batch_size": 16}


def settings(family="vit", **overrides):
    """Two epochs of three batches of digits. In a keyword, `__` stands for a dot."""
    return {
        "model": {**MODELS[family], "pretrained": False},
        "data": {"name": "digits", "batch_size": 8, "train_images": 22, "validation_images": 6},
        "trainer": {"max_epochs": 2, "accelerator": "cpu", "precision": "32-true", "log_every_n_steps": 1},
        "trainer.enable_progress_bar": False,
        "wandb.mode": "disabled",
        **{key.replace("__", "."): value for key, value in overrides.items()},
    }


def config(family="vit", **overrides):
    return read_config(Settings(flags=settings(family, **overrides).items()))


def train(out, family="vit", *, resume=None, extra=(), **overrides):
    return fit(config(family, **overrides), out, resume, extra)


def metrics(run, column):
    with (run / "metrics.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file) if row[column]]


def weights(path):
    return torch.load(path, weights_only=True, map_location="cpu")["state_dict"]
