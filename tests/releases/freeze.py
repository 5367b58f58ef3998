"""Writes the specimens and the public surface of the robustvit that is imported. See docs/compatibility.md."""

import contextlib
import inspect
import json
import re
import shutil
import signal
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import robustvit
from robustvit import strategies
from tests.releases import inputs, surface
from tests.releases.inputs import COMMANDS, FINISHED, HALF_DONE, ROOTS, STOPPED, probe_images, run
from tests.releases.users_files import write_users_files

CHECKOUT = Path(robustvit.__file__).parents[1]
METHODS = ["Objective.perturb", "Objective.loss", "Objective.cross_entropy", "Objective.ascend"]
# What the docs show, besides the fields of a report and a certificate.
ATTRIBUTES = {
    "Report": ["beats_majority"],
    "Certificate": [],
    "Threat": ["norm", "eps", "resolution", "project", "measure", "random_start"],
    "PGD": ["steps", "step_size", "stride", "threat"],
    "model": ["backbone", "spec.class_names", "features", "head_parameters"],
}
# What finished work can do without is left out, to keep the specimens small.
LEFT_OUT = [
    "sweep/**/*.ckpt",
    "sweep/*.png",
    "own-table/**/*.ckpt",
    "reproduce/**/last.ckpt",
    "runs/hf/last.ckpt",
    "runs/torchvision/last.ckpt",
    "*/*/*/**/examples.png",
    "corruptions/*.png",
    "no-gradient/examples.png",
    "runs/digits/distance/curve.png",
    "app/*/runtime/*",
]


@contextlib.contextmanager
def stopped_in_the_second_epoch(folder):
    """By SIGTERM, one step after the first epoch has been saved."""

    def stop(*_):
        if Path(folder, "last.ckpt").exists():
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(stop), contextlib.suppress(SystemExit):
        yield


@contextlib.contextmanager
def stopped_after_one_chunk(folder):
    def stop(*_):
        if any(Path(folder).glob("*/00000000.json")):
            raise KeyboardInterrupt

    with register_module_forward_pre_hook(stop), contextlib.suppress(SystemExit):
        yield


def write_finished_runs():
    longer = "--data.train_images=null --data.batch_size=32 --trainer.max_epochs=6 --trainer.log_every_n_steps=50"
    run(f"fit --config tiny.yaml {longer} --optimizer.name=adamw --out runs/digits")
    photos = "--config tiny.yaml --data.name=folder --data.root=photos --data.size=8"
    run(f"fit {photos} --optimizer.name=muon --out runs/photos")
    not_timm = f"{photos} --model.patch_size=null --model.arguments={{}}"
    run(f"fit {not_timm} --model.name=hf:tiny-vit --model.pretrained=true --out runs/hf")
    one_block = "--model.arguments={'width_mult':0.1,'inverted_residual_setting':[[1,8,1,1]]} --optimizer.momentum=0"
    run(f"fit {not_timm} --model.name=torchvision:mobilenet_v2 {one_block} --out runs/torchvision")
    run(f"fit {not_timm} --model.image_size=null --model.factory=my_code.make_net --out runs/factory")


def write_stopped_runs():
    for name, flags in STOPPED.items():
        with stopped_in_the_second_epoch(f"runs/{name}"):
            run(f"fit {flags} --out runs/{name}")
        run(f"fit {flags} --out scratch/{name}")
        write_weights(name, robustvit.load(f"scratch/{name}/last.ckpt"))
    with stopped_in_the_second_epoch("runs/python"):
        inputs.fit_from_python("runs/python")
    # Its first weights are not seeded, so it is resumed, and not run anew.
    inputs.fit_from_python(shutil.copytree("runs/python", "scratch/python"), ckpt_path="last")
    write_weights("python", robustvit.load("scratch/python/last.ckpt", model=inputs.my_code("make_net")))


def write_weights(name, model):
    weights = {key: weight.numpy() for key, weight in model.state_dict().items()}
    np.savez_compressed(f"expected/{name}.npz", **weights)


def write_answers():
    # A ReiT model answers differently each time.
    names = sorted({path.name for path in Path("runs").iterdir()} - {"stopped"})
    with torch.no_grad():
        write_json("expected/logits.json", {name: inputs.load(name)(probe_images()).tolist() for name in names})
    for name in ROOTS:
        inputs.score_test_images(name, f"scratch/test-{name}")
        shutil.copy(f"scratch/test-{name}/images.jsonl", f"expected/{name}.jsonl")
    lines = {name: surface.printed("predict", f"--checkpoint=runs/{name}", "photos/rings/0.png") for name in ROOTS}
    write_json("expected/predict.json", lines)


def write_exports():
    digits = "export --checkpoint runs/digits --samples 4"
    run(f"{digits} --out exports/digits.onnx")
    run(f"{digits} --int8 --out exports/int8.onnx")
    run(f"{digits} --int8 --calibration_images 16 --out exports/calibrated.onnx")
    run(f"{digits} --format library --out exports/timm")
    run(f"{digits} --format app --gallery 1 --out app")
    run("export --checkpoint runs/whole --samples 0 --out exports/whole.onnx")
    run("export --checkpoint runs/photos --samples 0 --out exports/photos.onnx")
    run("export --checkpoint runs/stopped --samples 0 --out exports/stopped.onnx")
    run("export --checkpoint runs/hf --samples 0 --format library --out exports/transformers")
    run("export --checkpoint runs/factory --model.factory my_code.make_net --format library --out exports/own.pth")
    run("export --checkpoint runs/stopped --samples 4 --attention --out scratch/stopped.pt2")
    metadata = dict.fromkeys(["robustvit", "class_names", "image_size", "noise_size"], "")
    torch.export.load("scratch/stopped.pt2", extra_files=metadata)
    write_json("exports/stopped.pt2.json", metadata)


def write_evaluations():
    for folder, command in FINISHED.items():
        run(f"{command} --out {folder}")
    inputs.measure_from_python()
    inputs.write_many_digits()
    for folder, command in HALF_DONE.items():
        run(f"{command} --out scratch/{folder}")
        result = "certificate.json" if command.startswith("certify") else "report.json"
        shutil.copy(f"scratch/{folder}/{result}", f"expected/{Path(folder).name}.json")
        with stopped_after_one_chunk(folder):
            run(f"{command} --out {folder}")
    shutil.rmtree("many-digits")


def write_jobs():
    for name in ("reproduce", "table", "sweep", "prepare"):
        run(COMMANDS[name])
    run(f"{COMMANDS['bench']} --out bench")
    run("bench distance --checkpoints [runs/digits] --samples 6 --device cpu --out bench/distance")


def write_corruptions():
    """On noise that stands in for CIFAR-10 and for one of its corruptions."""
    Path("scratch/CIFAR-10-C").mkdir()
    np.save("scratch/CIFAR-10-C/fog.npy", np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8))
    np.save("scratch/CIFAR-10-C/labels.npy", np.arange(10) % 2)
    (trained,) = Path("reproduce/smoke/runs").iterdir()
    run(f"evaluate --checkpoint {trained} --suite corruptions --shifted_root scratch --samples 2 --out corruptions")


def write_surface():
    names = [f"robustvit.{name}" for name in robustvit.__all__] + ["robustvit.attacks.pgd.ascend"]
    names += [f"robustvit.strategies.{name}" for name in (*strategies.__all__, *METHODS)]
    commands = [verb for verb in surface.listed() if verb != "bench"]
    commands += [f"bench {name}" for name in surface.listed("bench")]
    shipped = (path for folder in ("configs", "experiments") for path in (CHECKOUT / folder).rglob("*.yaml"))
    files = sorted(path.relative_to(CHECKOUT).as_posix() for path in shipped if "results" not in path.parts)
    pages = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
    programs = {page.name: re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL) for page in pages}
    attributes = dict(ATTRIBUTES)
    for result in inputs.measure_from_python():
        attributes[type(result).__name__] += [field.name for field in fields(result)]

    tables = [Path(file).stem for file in files if Path(file).parent == Path("configs/tables")]
    recorded = {
        "parameters": {name: surface.parameters(name) for name in names},
        "attributes": attributes,
        "flags": {command: surface.flags(command) for command in commands},
        "defaults": surface.settings(),
        "changes": {words: changed_settings(words) for words in variations(files)},
        "files": files,
        "tables": tables,
        "jobs": {scale: surface.job_folders(tables, scale) for scale in ("paper", "pocket")},
        "programs": programs,
    }
    write_json("surface.json", recorded)


def variations(files):
    """Flags of `fit` for each objective, for all modifiers at once, and for each experiment."""
    kinds = [getattr(strategies, name) for name in strategies.__all__]
    objectives = [kind for kind in kinds if inspect.isclass(kind) and strategies.Objective in kind.__mro__[1:]]
    for kind in objectives:
        yield "--objective=" + surface.settings(f"--objective={kind.__name__}")["objective.class_path"]
    yield " ".join(f"--{key}=true" for key, value in surface.settings().items() if value is None and "." not in key)
    yield from (f"--config={file}" for file in files if file.startswith("experiments"))


def changed_settings(words):
    defaults, found = surface.settings(), surface.settings(*words.split())
    changed = {key: value for key, value in found.items() if (key, value) not in defaults.items()}
    return changed | {"absent": sorted(defaults.keys() - found.keys())}


def write_json(name, plain):
    Path(name).write_text(json.dumps(plain, indent=1) + "\n")


def tidy():
    for path in [path for pattern in LEFT_OUT for path in Path().glob(pattern)]:
        path.unlink()
    for folder in ("scratch", "__pycache__"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    Path("expected").mkdir()
    write_users_files()
    write_finished_runs()
    write_stopped_runs()
    write_answers()
    write_exports()
    write_evaluations()
    write_jobs()
    write_corruptions()
    write_surface()
    tidy()
