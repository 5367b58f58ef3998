"""Run and evaluation folders with made-up figures, and no training behind them."""

import hashlib
import json
from dataclasses import asdict

import yaml

from robustvit.evaluation.suites import read_suite
from robustvit.threats import named_threat
from tests import tiny


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def run(place, weights=None, epochs=2, **overrides):
    """It has done `epochs` of the two that were planned. The text `weights` stands for its checkpoint."""
    place.mkdir(parents=True)
    (place / "config.yaml").write_text(yaml.safe_dump(tiny.config(**overrides).resolved))
    rows = [f"{3 * epoch + 2},{epoch},0.9,0.5\n" for epoch in range(epochs)]
    (place / "metrics.csv").write_text("".join(["step,epoch,val/clean_accuracy,val/robust_accuracy\n", *rows]))
    if weights:
        (place / "best.ckpt").write_text(weights)
    return place


def source(checkpoint, weights, samples=360):
    origin = {"model": tiny.MODELS["vit"]["name"], "checkpoint": str(checkpoint), "reit": None}
    origin |= {"checkpoint_sha256": digest(weights), "weights_sha256": digest(f"in {weights}")}
    origin |= {"data": "digits", "root": None, "images_sha256": digest(f"{samples} digits")}
    return origin | {"resolution": 8, "batch_size": 128, "device": "cpu"}


def evaluation(place, checkpoint, weights, robust, *, samples=360, eps=8 / 255, suite="quick", **fields):
    """`suite` is a shipped one's name, or a file. `fields` replace what report.json would hold, or add to `source`."""
    place.mkdir(parents=True, exist_ok=True)
    plan, threat = read_suite(str(suite)), asdict(named_threat("linf", eps, resolution=8))
    origin = source(checkpoint, weights, samples) | fields.pop("source", {})
    report = {"format": 1, "suite": plan.name, "suite_version": plan.version, "threat": threat, "seed": 0}
    report |= {"samples": samples, "clean_accuracy": 0.9, "clean_interval": [0.8, 1], "passes": 1, "warnings": []}
    report |= {"robust_accuracy": robust, "robust_interval": [0, 1], "every_draw_accuracy": robust, "source": origin}
    (place / "request.json").write_text(json.dumps({"format": 1, "suite": plan.model_dump(), "threat": threat}))
    (place / "report.json").write_text(json.dumps(report | fields))
    return place
