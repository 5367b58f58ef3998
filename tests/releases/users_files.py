"""The configs, code, images and weights that a user brings to the runs that are frozen."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

FILES = {
    "tiny.yaml": """\
model: {pretrained: false, image_size: 8, patch_size: 4}
model.arguments: {embed_dim: 8, depth: 1, num_heads: 2, mlp_ratio: 1}
data: {batch_size: 8, train_images: 32, validation_images: 8, augment: false, backend: torch, workers: 1}
objective: {class_path: pgd, eps: 4/255, steps: 2}
optimizer: {lr: 1e-2}
trainer: {max_epochs: 2, accelerator: cpu, precision: 32-true, log_every_n_steps: 1, enable_progress_bar: false}
speed: {compile: false}
wandb: {mode: disabled}
""",
    "stateful.yaml": """\
include: tiny.yaml
objective: {class_path: smart_plus, eps: 4/255, steps: 2}
data: {augment: true}
reit: {search_steps: 2}
unfreeze: {finish_by: 1}
ard_prm: {warmup: 1}
eps_warmup: {warmup: 1}
ema: true
awp: true
clip: true
label_smoothing: true
""",
    "suite.yaml": """\
format: 1
name: own
version: 1
draws: 2
attacks:
  - {name: PGD-2, method: pgd, steps: 2}
  - {name: FGSM, method: torchattacks, attack: fgsm}
""",
    "sweep.yaml": """\
method: grid
metric: {name: val/robust_accuracy, goal: maximize}
parameters: {objective.steps: {values: [1, 2]}}
command: [robustvit, fit, --config=tiny.yaml, "${args}"]
""",
    "table.yaml": """\
title: One step against two
seeds: [0, 1]
rules:
  - {config: tiny.yaml, suite: suite.yaml, most_samples: 10}
  - {set: {data.train_images: 512, data.batch_size: 32, optimizer.name: adamw, trainer.log_every_n_steps: 16}}
  - {method: one, set: {objective.steps: 1}}
columns:
  - {name: Clean, read: clean}
  - {name: Robust, read: robust}
rows:
  - {model: tiny, method: [one, two, two - one]}
""",
    "my_code.py": """\
import torch
from torch import nn


def make_net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))


class Opaque(nn.Module):
    def forward(self, images):
        centre = images.numpy(force=True)[:, :, 3:5, 3:5].mean((1, 2, 3))
        return torch.tensor([[0.5 - value, value - 0.5] for value in centre.tolist()])


def make_opaque_net():
    return Opaque()


class Stripes(torch.utils.data.Dataset):
    classes = ("across", "down")
    seeds = range(40)

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        shape = (3, 1, 8) if index % 2 else (3, 8, 1)
        generator = torch.Generator().manual_seed(self.seeds[index])
        return torch.rand(shape, generator=generator).expand(3, 8, 8), index % 2


class OtherStripes(Stripes):
    seeds = range(40, 46)
""",
}
CLASSES = {"rings": 0, "strokes": 1}


def write_users_files():
    for name, text in FILES.items():
        Path(name).write_text(text)
    Image.fromarray(np.tri(8, dtype=bool)).save("mask.png")
    write_images()
    write_transformers_model()


def write_images():
    """Two classes in each layout. Oblong pictures count as photos, and the others as small squares."""
    digits, rows = load_digits(), ["file,label"]
    for name, digit in CLASSES.items():
        pictures = [Image.fromarray((each * 15).astype(np.uint8)) for each in digits.images[digits.target == digit]]
        for number, picture in enumerate(pictures[:10]):
            photo = picture.convert("RGB").resize((12, 10))
            save(photo, f"photos/{name}/{number}.png")
            save(photo, f"copies/{name}/{number}.png")
            if number % 2:
                shutil.copy(f"copies/{name}/{number}.png", f"copies/{name}/{number} (1).png")
            if number < 6 or digit == 0:
                save(photo, f"uneven/{name}/{number}.png")
            save(picture, f"parts/{'train' if number < 8 else 'test'}/{name}/{number}.png")
            save(picture, f"table/images/{digit}{number}.png")
            rows.append(f"{digit}{number}.png,{name}")
    Path("table/labels.csv").write_text("\n".join(rows) + "\n")


def save(picture, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def write_transformers_model():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=8, patch_size=4, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("tiny-vit")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}, image_mean=[0.2, 0.4, 0.6]).save_pretrained(
        "tiny-vit"
    )
