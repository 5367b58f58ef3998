"""Writes the specimens and the public surface of the robustvit that is imported. See docs/compatibility.md."""

import contextlib
import json
import re
import shutil
import signal
from dataclasses import fields
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lightning import Callback
from PIL import Image
from sklearn.datasets import load_digits

import robustvit
from robustvit import strategies
from robustvit.commands import VERBS, main
from robustvit.commands.bench import BENCHMARKS
from robustvit.config.bundle import BUNDLE
from robustvit.config.settings import Settings
from robustvit.results.report import Report
from robustvit.results.store import Store
from robustvit.training.config import OBJECTIVES, SWITCHES, read_config
from robustvit.training.run import fit
from tests.releases import surface
from tests.releases.inputs import COMMANDS, probe_images, write_many_digits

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
}
METHODS = ["Objective.perturb", "Objective.loss", "Objective.cross_entropy", "Objective.ascend"]
ATTRIBUTES = {
    "robustvit.results.report.Report": [field.name for field in fields(Report)],
    "robustvit.threats.Threat": ["norm", "eps", "resolution"],
    "robustvit.strategies.PGD": ["eps", "norm", "steps", "step_size", "stride", "threat", "attack_steps"],
}


class StopInMidEpoch(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 5:
            signal.raise_signal(signal.SIGTERM)


def run(command):
    main(command.split())


def write_photos():
    """Twenty oblong pictures in two classes, with no split."""
    digits = load_digits()
    for name, digit in {"rings": 0, "strokes": 1}.items():
        Path("photos", name).mkdir(parents=True)
        for number, pixels in enumerate(digits.images[digits.target == digit][:10]):
            picture = Image.fromarray((pixels * 15).astype(np.uint8)).convert("RGB")
            picture.resize((12, 10)).save(f"photos/{name}/{number}.png")


def write_runs():
    longer = "--data.train_images=null --data.batch_size=32 --trainer.max_epochs=6 --trainer.log_every_n_steps=50"
    run(f"fit --config tiny.yaml {longer} --out runs/digits")
    folder = "--data.name=folder --data.root=photos --data.size=8 --optimizer.name=muon"
    run(f"fit --config tiny.yaml {folder} --out runs/photos")
    with contextlib.suppress(SystemExit):
        fit(read_config(Settings(["stateful.yaml"])), Path("runs/stopped"), extra=[StopInMidEpoch()])
    run("fit --config stateful.yaml --out scratch/unbroken")
    weights = robustvit.load("scratch/unbroken/last.ckpt").state_dict()
    np.savez_compressed("expected/unbroken.npz", **{name: weight.numpy() for name, weight in weights.items()})
    with torch.no_grad():
        logits = {name: robustvit.load(f"runs/{name}")(probe_images()).tolist() for name in ("digits", "photos")}
    write_json("expected/logits.json", logits)


def write_evaluations():
    run(COMMANDS["finished"])
    run(f"{COMMANDS['photos']} --out scratch/photos")
    shutil.copy("scratch/photos/images.jsonl", "expected/photos.jsonl")
    write_many_digits()
    run(f"{COMMANDS['half done']} --out scratch/whole")
    shutil.copy("scratch/whole/report.json", "expected/whole.json")
    save_part = Store.save_part

    def save_and_stop(*arguments):
        save_part(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(Store, "save_part", save_and_stop), contextlib.suppress(SystemExit):
        run(COMMANDS["half done"])
    shutil.rmtree("many-digits")


def write_the_rest():
    for name in ("reproduce", "sweep"):
        run(COMMANDS[name])
    # What a finished job can do without is left out, to keep the specimens small.
    for pattern in ("sweep/**/*.ckpt", "sweep/*.png", "reproduce/**/last.ckpt", "reproduce/**/examples.png"):
        for path in list(Path().glob(pattern)):
            path.unlink()
    run(f"{COMMANDS['bench']} --out bench")
    run("export --checkpoint runs/digits --samples 4 --out exports/digits.onnx")
    run("export --checkpoint runs/stopped --samples 4 --attention --out scratch/stopped.pt2")
    metadata = dict.fromkeys(["robustvit", "class_names", "image_size", "noise_size"], "")
    torch.export.load("scratch/stopped.pt2", extra_files=metadata)
    write_json("exports/stopped.pt2.json", metadata)


def write_surface():
    names = [f"robustvit.{name}" for name in robustvit.__all__] + ["robustvit.attacks.pgd.ascend"]
    names += [f"robustvit.strategies.{name}" for name in (*strategies.__all__, *METHODS)]
    commands = [verb for verb in VERBS if verb != "bench"] + [f"bench {name}" for name in BENCHMARKS]
    files = sorted(path.relative_to(BUNDLE).as_posix() for path in BUNDLE.glob("[ce]*/**/*.yaml"))
    pages = [BUNDLE / "README.md", *sorted(BUNDLE.glob("docs/*.md"))]
    programs = {page.name: re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL) for page in pages}

    defaults = surface.settings()
    variations = [f"--objective={name}" for name in OBJECTIVES] + [" ".join(f"--{name}=true" for name in SWITCHES)]
    variations += [f"--config={file}" for file in files if file.startswith("experiments")]
    changes = {words: surface.settings(*words.split()) for words in variations}
    for words, found in changes.items():
        changes[words] = {key: value for key, value in found.items() if (key, value) not in defaults.items()}
        changes[words]["absent"] = sorted(defaults.keys() - found.keys())

    papers, scales = ("reit", "lightweight", "study"), ("paper", "pocket")
    recorded = {
        "parameters": {name: surface.parameters(name) for name in names},
        "attributes": ATTRIBUTES,
        "flags": {command: surface.flags(command) for command in commands},
        "defaults": defaults,
        "changes": changes,
        "files": files,
        "jobs": {f"{paper} {scale}": surface.job_folders([paper], scale) for paper in papers for scale in scales},
        "programs": programs,
    }
    write_json("surface.json", recorded)


def write_json(name, plain):
    Path(name).write_text(json.dumps(plain, indent=1) + "\n")


if __name__ == "__main__":
    Path("expected").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    for write in (write_photos, write_runs, write_evaluations, write_the_rest, write_surface):
        write()
    shutil.rmtree("scratch")
