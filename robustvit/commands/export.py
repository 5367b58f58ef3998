"""robustvit export"""

import logging
from pathlib import Path
from typing import Literal

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch import Tensor

from robustvit.config.parser import Special, call_with_flags
from robustvit.data.catalogue import open_dataset, open_test_set
from robustvit.data.given import given_test_set
from robustvit.data.spec import GIVEN, STAND_INS, DataSpec
from robustvit.durations import spell_cost
from robustvit.errors import InputError, require_range
from robustvit.evaluation.choices import DataChoice, OpenedModel, OwnClass
from robustvit.evaluation.victim import choose_device
from robustvit.export.app import Entry, preview_server, write_app
from robustvit.export.check import ATTACK_STEPS, check
from robustvit.export.cost import export_seconds
from robustvit.export.formats import Exported, to_onnx, to_pt2
from robustvit.export.framing import Framing
from robustvit.export.graph import Graph
from robustvit.export.int8 import calibrate, quantise
from robustvit.export.library import require_expressible, write_for_library
from robustvit.export.on_device import OnDevice, on_device_test
from robustvit.export.runtime import runtime_files
from robustvit.export.trial import Trial
from robustvit.files import atomic_path
from robustvit.models.attention_maps import has_attention_map, require_attention_map
from robustvit.models.checkpoint import Checkpoint, find_checkpoint, read_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.results.run import BEST, LAST
from robustvit.seeding import seeded
from robustvit.threats.fraction import Fraction

log = logging.getLogger(__name__)
MOST_CALIBRATION_IMAGES, MOST_INT8_LOSS = 2000, 0.05
SWITCHES = {
    "int8": "Store the weights in 8 bits. For onnx and app.",
    "attention": "Add the output `attention`. The app always has it.",
    "serve": "After writing an app, preview it on localhost until Ctrl-C.",
    "dry-run": "Check the request and say how long it would take.",
}


def run(argv: list[str]) -> None:
    about = "A checkpoint, or the folder of a run. An app takes one or two: the natural model, then the robust one."
    special: Special = {"--checkpoint": {"action": "extend", "nargs": "+", "required": True, "help": about}}
    special |= {f"--{name}": {"action": "store_true", "help": meaning} for name, meaning in SWITCHES.items()}
    with seeded(0):
        call_with_flags(export, argv, "export", special)


def export(
    checkpoint: list[str],
    out: str,
    format: Literal["onnx", "pt2", "app", "library"] | None = None,
    *,
    int8: bool = False,
    attention: bool = False,
    serve: bool = False,
    model: OwnClass = OwnClass(),  # noqa: B008 (frozen)
    data: DataChoice = DataChoice(),  # noqa: B008
    samples: int = 64,
    eps: Fraction | None = None,
    gallery: int = 12,
    runtime: str | None = None,
    device: str | None = None,
    dry_run: bool = False,
    calibration_images: int = 0,
) -> None:
    """Write a model as an ONNX file, a torch.export program, a phone app or for its own library, and check it.

    Args:
        out: The file to write, or the folder. It must not exist.
        format: library is a folder for timm or transformers, or else a state dict. Default: pt2 if out ends in .pt2,
            else onnx.
        samples: Test images to check on. 0 needs no data set: it checks on noise, and gives no accuracy or gallery.
        eps: The budget of the attacks. Default: the last checkpoint's.
        gallery: Most test images to put in an app, clean and attacked.
        runtime: For an app, a copy of the npm package onnxruntime-web. Default: download it once.
        device: Where the attacks run: cpu, cuda or cuda:N. Default: a GPU if there is one.
        calibration_images: With --int8, compute in 8 bits too, within ranges that so many training images set.
    """
    target = Path(out).expanduser()
    format = format or ("pt2" if target.suffix.lower() == ".pt2" else "onnx")
    require_range("samples", samples, 0)
    require_range("gallery", gallery, 0, 1000)
    require_range("calibration_images", calibration_images, 0, MOST_CALIBRATION_IMAGES)
    if calibration_images and not int8:
        raise InputError("--calibration_images sets the ranges of 8-bit arithmetic: add --int8")
    if len(checkpoint) > (2 if format == "app" else 1):
        raise InputError("give one --checkpoint, or two with --format app")
    if serve and format != "app":
        raise InputError("--serve previews an app: add --format app")
    if attention and format == "library":
        raise InputError("--attention is for the formats onnx, pt2 and app")
    if int8 and format in ("pt2", "library"):
        raise InputError("--int8 is for the formats onnx and app")
    _require_free(target)

    runs = [read_checkpoint(find_checkpoint(path)) for path in checkpoint]
    if (runs[0].spec.class_names, runs[0].split) != (runs[-1].spec.class_names, runs[-1].split):
        raise InputError(f"{runs[0].path} and {runs[-1].path} were not trained on the same classes and split")
    classifiers = [model.holding(run) for run in runs]
    for classifier in classifiers:
        if attention:
            require_attention_map(classifier)
        if format == "library":
            require_expressible(classifier)
        if format == "app" and not _takes_files(classifier):
            raise InputError(f"the app gives RGB squares, and this model takes {classifier.spec.shape}: use onnx")
    if samples and runs[-1].data.name == GIVEN and data == DataChoice():
        log.info("The run's images were given from Python, so the export is checked on noise. --data.name gives others")
        samples = 0
    opened = OpenedModel(classifiers[-1], runs[-1], {})
    trial = _trial(opened, classifiers[-1], data, samples, eps, device)
    calibration = _training_images(runs[-1], opened.data(data)[0], calibration_images) if calibration_images else None
    seconds = sum(export_seconds(classifier, trial, format) for classifier in classifiers)
    (print if dry_run else log.info)(spell_cost(seconds, "check on fewer --samples"))
    if dry_run:
        return
    web_runtime = runtime_files(Path(runtime).expanduser() if runtime else None) if format == "app" else {}
    target.parent.mkdir(parents=True, exist_ok=True)
    if format == "library":
        print(f"Wrote {target}, {write_for_library(classifiers[0], Framing.of(runs[0]), trial, target)}")
        return

    entries = []
    for name, stored, classifier in zip(_names(runs), runs, classifiers, strict=True):
        log.info("Exporting %s", stored.path)
        graph = Graph(classifier, has_attention_map(classifier) and (attention or format == "app"))
        exact = to_pt2(graph) if format == "pt2" else to_onnx(graph)
        files = {"fp32": exact}
        if int8:
            files["int8"] = quantise(exact) if calibration is None else calibrate(exact, calibration)
        _print_check(name, files, trial, real_images=samples > 0)
        entries.append(Entry.of(name, files["int8" if int8 else "fp32"], stored))

    test = OnDevice(0, {}, {}, [])
    if format == "app" and samples:
        test = on_device_test([entry.exported for entry in entries], trial, gallery)
        _print_on_device([entry.name for entry in entries], test, trial)
    _require_free(target)
    if format == "app":
        write_app(target, entries, web_runtime, test, trial.threat)
    else:
        with atomic_path(target) as scratch:
            scratch.write_bytes(entries[0].exported.content)
    print(f"Wrote {target}")
    if serve:
        with preview_server(target) as server:
            print(f"The app is at http://127.0.0.1:{server.server_port}/ until Ctrl-C", flush=True)
            server.serve_forever()


def _require_free(target: Path) -> None:
    if target.exists():
        raise InputError(f"{target} already exists: choose another --out")


def _names(runs: list[Checkpoint]) -> list[str]:
    """The run folders' names, or the files' where a user has named them."""
    names = [run.path.absolute().parent.name if run.path.name in (BEST, LAST) else run.path.stem for run in runs]
    return names if len(set(names)) == len(names) else [f"{name} {number}" for number, name in enumerate(names, 1)]


def _takes_files(classifier: Classifier) -> bool:
    """Whether it takes RGB squares, which is what image files are read as."""
    channels, height, width = classifier.spec.input_shape
    return channels == 3 and height == width


def _trial(
    model: OpenedModel, classifier: Classifier, data: DataChoice, samples: int, eps: float | None, device: str | None
) -> Trial:
    threat, names = model.threat(None, eps, None, classifier.spec.image_size), classifier.spec.class_names
    if not samples:
        side = threat.resolution or classifier.spec.image_size
        noise = given_test_set(torch.rand(2, *classifier.spec.shape or (3, side, side)), [0, 0])
        return Trial(noise.images, threat, choose_device(device))
    if not _takes_files(classifier):
        raise InputError(f"data sets give RGB squares, and this model takes {classifier.spec.shape}: give --samples 0")
    spec, split = model.data(data)
    if spec.is_generated:
        log.warning(STAND_INS)
    try:
        test = open_test_set(spec, split)
    except InputError as error:
        raise InputError(f"{error}. To export without test images, give --samples 0") from error
    return Trial.of(test, names, samples, threat, choose_device(device))


def _training_images(run: Checkpoint, spec: DataSpec, count: int) -> Tensor:
    """Never test images, as the file is then measured on those."""
    images = open_dataset(spec, run.layout).train.sample(count, seed=0)
    return images.read(range(len(images)), run.threat.resolution or run.spec.image_size)


def _print_check(name: str, files: dict[str, Exported], trial: Trial, real_images: bool) -> None:
    images = f"{len(trial.images):,} test images" if real_images else "noise"
    note = f"PGD-{ATTACK_STEPS}, {trial.threat}, runs against the checkpoint and is transferred to the export."
    table = Table(title=Text(f"{name} on {images}"), caption=note)
    for column in ("", "Size", "One image, CPU", "Clean", "Attacked", "Logit gap"):
        table.add_column(column, justify="right")
    for form, figures in (measured := check(files, trial)).items():
        accuracies = [f"{each:.1%}" if real_images else "" for each in figures.accuracies]
        size, latency = f"{figures.size / 1e6:.2f} MB", f"{1000 * figures.seconds:.1f} ms"
        table.add_row(form, size, latency, *accuracies, f"{figures.gap:.1e}" if form in files else "")
    Console().print(table)
    if real_images and "int8" in files:
        lost = measured["fp32"].accuracies[0] - measured["int8"].accuracies[0]
        if lost > MOST_INT8_LOSS:
            log.warning("In 8 bits this model loses %.0f points of clean accuracy, so prefer fp32.", 100 * lost)


def _print_on_device(names: list[str], test: OnDevice, trial: Trial) -> None:
    if not test.kept:
        log.warning("No test image is classified correctly by every model, so the app has no gallery.")
        return
    title = f"On-device test, on the {test.kept:,} images that every model gets right"
    table = Table("Model", "Attack", title=title, caption=f"Each model is attacked directly, {trial.threat}.")
    for column in ("Top-1 accuracy", "Clean top three kept"):
        table.add_column(column, justify="right", min_width=20)
    for index, name in enumerate(names):
        for attack, accuracies in test.accuracy.items():
            table.add_row(Text(name), attack, f"{accuracies[index]:.1%}", f"{test.overlap[attack][index]:.1%}")
    Console().print(table)
