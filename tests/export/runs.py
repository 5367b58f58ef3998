"""Checkpoints as `fit` writes them, without its training, and commands as a user types them."""

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.commands import main
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.models.build import new_classifier
from robustvit.models.checkpoint import Header, write_checkpoint
from robustvit.models.config import ModelConfig
from robustvit.threats import Linf

SMALL_VIT = {"embed_dim": 12, "depth": 1, "num_heads": 1, "mlp_ratio": 1}


def command(*words):
    main([str(word) for word in words])


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        command(*words)
    return capsys.readouterr().err.splitlines()[-1]


def save(path, model, data=DataSpec("digits")):  # noqa: B008
    threat = Linf(0.1, resolution=model.card.preprocess.size[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    state = {"state_dict": model.state_dict(prefix="classifier.")}
    write_checkpoint(path, Header(model.spec, threat, data, {}), state)
    return path


def model_of(data, **config):
    """With the card of a run on this data, and answers that move with every pixel. Default: a small ViT."""
    splits = open_dataset(data)
    config = config or {"patch_size": splits.size // 4, "arguments": SMALL_VIT}
    model = new_classifier(ModelConfig(**config), splits.class_names, splits.size)
    model.record_training(splits.preprocess, splits.seen)
    for weight in model.requires_grad_(False).parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def save_photos(root, shape=(40, 60), classes=("cat", "dog"), count=3, suffix="png"):
    """Each is unlike any other, and named after a person."""
    generator = np.random.default_rng(list(root.name.encode()))
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(count):
            blocks = Image.fromarray(generator.integers(256, size=(9, 12, 3), dtype=np.uint8))
            blocks.resize(shape[::-1], Image.BICUBIC).save(root / name / f"Jane_Roe_{number}.{suffix}")
    return root
