"""Run and evaluation folders with made-up figures, and no training behind them."""

import hashlib
import json
from pathlib import Path

import yaml

from robustvit.results.report import wilson_interval
from robustvit.results.run import write_run
from robustvit.threats import Linf

MODEL = "vit_tiny_patch16_224"
CONFIG = {
    "seed_everything": 0,
    "objective": {"class_path": "pgd", "steps": 10},
    "model": {"name": MODEL, "pretrained": False},
    "data": {"name": "digits", "root": None},
    "optimizer": {"name": "adamw", "lr": 0.001},
    "schedule": {"name": "cosine"},
}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def run(place, weights=None, epochs=2, **sections):
    """It has done `epochs` of the two that were planned. The text `weights` stands for its checkpoint."""
    place.mkdir(parents=True)
    config = CONFIG | sections
    (place / "config.yaml").write_text(yaml.safe_dump(config))
    facts = {"model": config["model"]["name"], "threat": Linf(8 / 255, resolution=8), "generated": False}
    write_run(place, config, steps=3 * epochs, planned_steps=6, **facts)
    rows = [f"{3 * epoch + 2},{epoch},0.9,0.5\n" for epoch in range(epochs)]
    (place / "metrics.csv").write_text("".join(["step,epoch,val/clean_accuracy,val/robust_accuracy\n", *rows]))
    if weights:
        (place / "best.ckpt").write_text(weights)
    return place


def source(checkpoint, weights, samples=360):
    origin = {"model": MODEL, "checkpoint": str(checkpoint), "reit": None, "working_directory": str(Path.cwd())}
    origin |= {"checkpoint_sha256": digest(weights), "weights_sha256": digest(f"in {weights}")}
    origin |= {"data": "digits", "root": None, "images_sha256": digest(f"{samples} digits")}
    return origin | {"resolution": 8, "batch_size": 128, "device": "cpu"}


def evaluation(place, checkpoint, weights, robust, *, samples=360, eps=8 / 255, suite="quick", **fields):
    """`fields` replace what report.json would hold, or add to `source`."""
    place.mkdir(parents=True, exist_ok=True)
    origin = source(checkpoint, weights, samples) | fields.pop("source", {})
    report = {"format": 3, "suite": suite, "suite_version": 1, "threat": Linf(eps, resolution=8).plain(), "seed": 0}
    report |= {"samples": samples, "clean_accuracy": 0.9, "clean_interval": [0.8, 0.95], "passes": 1, "warnings": []}
    report |= {"robust_accuracy": robust, "every_draw_accuracy": robust, "source": origin}
    report["robust_interval"] = None if robust is None else wilson_interval(robust, samples)
    report["command"] = f"robustvit evaluate --checkpoint={checkpoint} --suite={suite}"
    (place / "request.json").write_text('{"format": 1}')
    (place / "report.json").write_text(json.dumps(report | fields))
    return place


def model(place, name, robust, **fields):
    """An evaluation of a model that goes by `name`, and has no checkpoint."""
    origin = {"model": name, "checkpoint": None} | fields.pop("source", {})
    return evaluation(place, None, name, robust, source=origin, **fields)


def inconclusive(place, name, **fields):
    """Its attacks left 87.65% standing."""
    attacks = {"attacks": {"margin": 0.8765}, "upper_bound": 0.8765, "inconclusive": ["No gradient. Give the source."]}
    details = {"margin": {"samples": 360, "interval": [0, 1], "repeats": [0.8765]}}
    return model(place, name, None, attack_details=details, **attacks, **fields)


def with_rows(place, standing):
    """Gives the evaluation a row for each image, which stands if its position is in `standing`."""
    samples = json.loads((place / "report.json").read_text())["samples"]
    shared = {"label": 0, "clean": 1.0, "prediction": 0, "distance": 0.0, "found_by": None}
    rows = [{"id": str(at), "robust": float(at in standing), **shared} for at in range(samples)]
    (place / "images.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return place
