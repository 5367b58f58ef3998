"""What the specimens were made from, and what the tests therefore give again."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

COMMANDS = {
    "finished": "evaluate --checkpoint runs/digits --suite suite.yaml --samples 20 --curve [8/255] --device cpu "
    "--out runs/digits/finished",
    "half done": "evaluate --checkpoint runs/digits --suite suite.yaml --data.name folder --data.root many-digits "
    "--device cpu --out runs/digits/half-done",
    "photos": "evaluate --checkpoint runs/photos --suite suite.yaml --data.root photos --device cpu",
    "reproduce": "reproduce reit-table3 --scale smoke --model deit_t --method pgd --wandb.mode disabled "
    "--out reproduce",
    "sweep": "sweep sweep.yaml --out sweep",
    "bench": "bench attack --checkpoints [runs/digits] --samples 2 --eps 0.9 --device cpu --cache scratch/cache",
}


def probe_images():
    return torch.linspace(0, 40, 2 * 3 * 8 * 8).sin().abs().view(2, 3, 8, 8)


def write_many_digits():
    """Just enough images for an evaluation of two chunks."""
    digits = load_digits()
    for number in range(1002):
        folder = Path("many-digits", str(digits.target[number]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[number] * 15).astype(np.uint8)).save(folder / f"{number}.png")
