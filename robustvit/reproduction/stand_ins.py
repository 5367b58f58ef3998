"""Noise in the layouts of the corrupted and shifted sets, so that smoke scale needs no data."""

from pathlib import Path

import numpy as np
from PIL import Image

from robustvit.data import corruptions, shift


def shifted_stand_ins(root: Path, suite_images: str) -> Path:
    """Write Tiny-ImageNet-C, or ImageNet's validation set with its three shifted sets, under `root`."""
    if suite_images == "corruptions":
        levels = [(name, severity) for name in corruptions.ALEXNET_ERRORS for severity in corruptions.SEVERITIES]
        folders = [f"Tiny-ImageNet-C/{name}/{severity}/class000" for name, severity in levels]
    else:
        shared = min(set.intersection(*(set(shift.shifted_classes(title)) for title in shift.FOLDER_NAMES)))
        folders = [f"{names[0]}/{shared}" for names in (("val",), *shift.FOLDER_NAMES.values())]
    generator = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(root / folder / "noise.png")
    return root
