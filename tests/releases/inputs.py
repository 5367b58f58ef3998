"""What the specimens were made from, and what the tests therefore give again. Entries are added, and never changed."""

import runpy
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

import robustvit
from robustvit.commands import main

_DIGITS = "--checkpoint runs/digits --device cpu"
_MANY = "--data.name folder --data.root many-digits"
_UNION = "--threat.norm=union --threat.members=[{'norm':'linf','eps':0.02},{'norm':'l2','eps':0.2}]"
_FOLDER = "--config tiny.yaml --data.name=folder --data.size=8 --data.augment=true --data.batch_size=4"

# The flags of `fit` for each run that was stopped in the middle of its second epoch.
STOPPED = {
    "stopped": "--config stateful.yaml",
    "mirrored": f"{_FOLDER} --data.root=photos",
    "copies": f"{_FOLDER} --data.root=copies --data.train_images=null",
    "parts": f"{_FOLDER} --data.root=parts {_UNION}",
    "csv": f"{_FOLDER} --data.root=table/labels.csv --threat.norm=l2 --threat.eps=0.5 --threat.mask=mask.png",
    "whole": f"{_FOLDER} --data.root=uneven --data.whole=true --data.balance=0.8 --data.train_images=null "
    "--objective=n_fgsm --optimizer.name=muon --head_first=true --batch_statistics=true --recovery=true",
}
# By the folder that each writes to.
FINISHED = {
    "runs/digits/finished": f"evaluate {_DIGITS} --suite suite.yaml --samples 20 --curve [8/255]",
    "runs/digits/adaptive": f"evaluate {_DIGITS} --samples 20 --eps 0.04 --save_adversarial pngs",
    "runs/digits/mask": f"evaluate {_DIGITS} --samples 6 --threat.mask mask.png --eps 16/255",
    "runs/digits/union": f"evaluate {_DIGITS} --samples 6 {_UNION}",
    "runs/digits/patch": f"evaluate {_DIGITS} --samples 6 --suite quick --threat.norm patch --threat.eps 2",
    "runs/digits/distance": f"evaluate {_DIGITS} --samples 6 --suite distance --norm l1",
    "runs/digits/int8": f"evaluate {_DIGITS} --samples 6 --suite quick --model.onnx exports/int8.onnx",
    "runs/digits/proof": f"certify {_DIGITS} --samples 6 --sigma 0.1 --draws 50",
    "runs/stopped/random": "evaluate --checkpoint runs/stopped --device cpu --suite suite.yaml --samples 20",
    "runs/copies/quick": "evaluate --checkpoint runs/copies --device cpu --suite quick --data.root copies",
    "no-gradient": "evaluate --model.factory my_code.make_opaque_net --data.name folder --data.root parts --device cpu",
}
HALF_DONE = {
    "runs/digits/half-done": f"evaluate {_DIGITS} --suite suite.yaml {_MANY}",
    "runs/digits/half-done-adaptive": f"evaluate {_DIGITS} {_MANY} --samples 1001 --eps 0.06",
    "runs/digits/half-done-proof": f"certify {_DIGITS} --samples 66 --sigma 0.1 --draws 20 --attack false",
}
# The root of each run on a user's images, whose test images are recorded.
ROOTS = {name: name for name in ("photos", "copies", "parts")} | {"csv": "table/labels.csv", "whole": "uneven"}
COMMANDS = {
    "reproduce": "reproduce reit-table3 --scale smoke --model deit_t --method pgd --wandb.mode disabled "
    "--out reproduce",
    "table": "reproduce table.yaml --wandb.mode disabled --out own-table --keep recorded",
    "sweep": "sweep sweep.yaml --out sweep",
    "prepare": "prepare --config tiny.yaml --data.name folder --data.root photos --out prepared",
    "bench": "bench attack --checkpoints [runs/digits] --samples 2 --eps 0.9 --device cpu --cache scratch/cache",
}


def run(command):
    main(command.split())


def score_test_images(name, out):
    run(f"evaluate --checkpoint runs/{name} --data.root {ROOTS[name]} --suite quick --device cpu --out {out}")


def my_code(name):
    return runpy.run_path("my_code.py")[name]()


def fit_from_python(out, **more):
    """A wrapped class of the user's, on a Dataset."""
    model = robustvit.wrap(my_code("make_net"), mean=0.4, std=0.3)
    return robustvit.fit(model, my_code("Stripes"), config="tiny.yaml", data={"augment": True}, out=out, **more)


def measure_from_python():
    """The report and the certificate, in the run's folder."""
    model, images = robustvit.load("runs/python", model=my_code("make_net")), my_code("OtherStripes")
    report = robustvit.evaluate(model, images, threat=robustvit.L2(0.5), suite="quick", out="runs/python/quick")
    return report, robustvit.certify(model, images, sigma=0.1, draws=20, out="runs/python/proof")


def load(name, file=""):
    own = {"model": my_code("make_net")} if name in ("python", "factory") else {}
    return robustvit.load(Path("runs", name, file), **own)


def probe_images():
    return torch.linspace(0, 40, 2 * 3 * 8 * 8).sin().abs().view(2, 3, 8, 8)


def write_many_digits():
    """Just enough images for an evaluation of two chunks."""
    digits = load_digits()
    for number in range(1002):
        folder = Path("many-digits", str(digits.target[number]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[number] * 15).astype(np.uint8)).save(folder / f"{number}.png")
