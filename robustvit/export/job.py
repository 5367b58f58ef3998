"""An export from start to end: open the runs, convert each model, check it, and write it."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch import Tensor

from robustvit.data.eval_sets import open_python_test_set
from robustvit.data.spec import FROM_PYTHON, STAND_INS, DataSpec
from robustvit.data.splits import open_dataset
from robustvit.durations import spell_cost
from robustvit.errors import InputError
from robustvit.evaluation.choices import DataChoice
from robustvit.evaluation.opened_model import choose_data
from robustvit.evaluation.victim import choose_device
from robustvit.export.app import AppModel, require_app_input, write_app
from robustvit.export.check import ATTACK_STEPS, check
from robustvit.export.formats import Exported, to_onnx, to_pt2
from robustvit.export.graph import Graph
from robustvit.export.int8 import calibrate, quantise
from robustvit.export.library import require_expressible, write_for_library
from robustvit.export.on_device import ATTACKS, Example, on_device_test
from robustvit.export.request import Request
from robustvit.export.runtime import runtime_files
from robustvit.export.sample import BATCH_SIZE, DRAWS, Sample, read_for
from robustvit.files import atomic_path
from robustvit.imaging.seen import NOTHING_SEEN
from robustvit.models.attention_maps import has_attention_map, require_attention_map
from robustvit.models.checkpoint import Checkpoint, find_checkpoint, read_checkpoint
from robustvit.models.classifier import Classifier, require_head
from robustvit.models.timing import pass_seconds
from robustvit.reporting.data_sets import data_set
from robustvit.results.run import BEST, LAST
from robustvit.seeding import seeded
from robustvit.text import printable

log = logging.getLogger(__name__)
USUAL_GALLERY = 12
MOST_INT8_LOSS = 0.05
# Tracing and converting are Python's work, and grow with the number of layers. These are DeiT-T's.
SECONDS_A_LAYER = {"onnx": 0.1, "app": 0.1, "pt2": 0.04, "library": 0.0}


@seeded(0)
def export(request: Request) -> None:
    runs = [read_checkpoint(find_checkpoint(path)) for path in request.checkpoint]
    if runs[0].spec.class_names != runs[-1].spec.class_names:
        raise InputError(f"{runs[0].path} and {runs[-1].path} were not trained on the same classes")
    models = [_open_model(run, request) for run in runs]
    data = choose_data(request.data, runs[-1])
    head = runs[-1].spec.head_kind
    if head == "none" or (head and request.format == "library"):
        # Embeddings are compared on noise, as the run's images may have had no labels.
        request = replace(request, samples=0)
    request = _settled(request, data)
    sample = _open_sample(runs, data, request)
    calibration = _training_images(models, runs[-1], data, request.calibration_images)
    seconds = sum(_seconds(model, sample, request) for model in models)
    (print if request.dry_run else log.info)(spell_cost(seconds, "check on fewer --samples"))
    if request.dry_run:
        return

    request.target.parent.mkdir(parents=True, exist_ok=True)
    notes, names = [], _names(runs)
    if request.format == "library":
        notes = write_for_library(models[0], sample, request.target)
    elif request.format == "app":
        runtime = runtime_files(Path(request.runtime).expanduser() if request.runtime else None)
        files = [_convert(*each, sample, request) for each in zip(names, models, calibration, strict=True)]
        examples = _attack(names, files, sample, request)
        request.require_free_target()
        write_app(request.target, list(map(AppModel.of, names, files, runs)), runtime, examples, sample.threat)
    else:
        file = _convert(names[0], models[0], calibration[0], sample, request)
        request.require_free_target()
        with atomic_path(request.target) as scratch:
            scratch.write_bytes(file.content)
    if models[0].card.seen:
        notes.append("It holds digests of the images that the model has seen. To publish it, give --digests=false.")
    print(*map(printable, [f"Wrote {request.target}", *notes]), sep="\n")


def _open_model(run: Checkpoint, request: Request) -> Classifier:
    model = request.model.holding(run)
    if request.attention:
        require_attention_map(model)
    if request.format == "library":
        require_expressible(model.spec)
    if request.format == "app":
        require_head(model)
        if model.card.multi_label:
            raise InputError("the app shows one class for each photo, and this model gives many labels")
        require_app_input(model.card.preprocess)
    if request.format == "app" or not request.digests:
        model.set_card(replace(run.card, seen=NOTHING_SEEN, origins={**run.card.origins, "seen": "default"}))
    return model


def _settled(request: Request, data: DataSpec) -> Request:
    """With the defaults that depend on the images."""
    if request.samples and data.name == FROM_PYTHON and request.data == DataChoice():
        log.info("The run's images were given from Python, so the export is checked on noise. --data.name gives others")
        request = replace(request, samples=0)
    if request.on_device_test and not request.samples:
        raise InputError("--on_device_test needs test images: give --samples and --data.name")
    if request.format != "app" or not request.samples:
        return replace(request, gallery=0)
    if request.gallery is not None:
        return request
    if data_set(data.name, data.root, data.is_generated).is_public:
        return replace(request, gallery=USUAL_GALLERY)
    log.info("The app gets no gallery, as it would publish your images. --gallery N puts N of them in.")
    return replace(request, gallery=0)


def _open_sample(runs: list[Checkpoint], data: DataSpec, request: Request) -> Sample:
    threat, device = runs[-1].threat, choose_device(request.device)
    if request.eps is not None:
        threat = replace(threat, eps=request.eps)
    if not request.samples:
        noise = torch.rand(2, *runs[-1].card.preprocess.shape)
        return Sample(open_python_test_set(noise, [0, 0]).images, threat, device)
    if data.is_generated:
        log.warning(STAND_INS)
    try:
        return Sample.of_runs(runs, data, request.samples, threat, device)
    except InputError as error:
        raise InputError(f"{error}. To export without test images, give --samples 0") from error


def _training_images(models: list[Classifier], run: Checkpoint, data: DataSpec, count: int) -> list[Tensor | None]:
    """For each model. They come from the training part, as the file is then measured on the test part."""
    if not count:
        return [None] * len(models)
    images = open_dataset(data, earlier=run.card.seen).train.sample(count, seed=0)
    return [read_for(model, images) for model in models]


def _seconds(model: Classifier, sample: Sample, request: Request) -> float:
    """To convert one model, check it and attack it."""
    images, steps = torch.rand(BATCH_SIZE, *model.card.preprocess.shape), ATTACK_STEPS
    if request.format == "library":
        steps = 0
    elif request.gallery or request.on_device_test:
        steps += sum(ATTACKS.values())
    on_cpu = attacking = pass_seconds(model, images)
    if sample.device.type != "cpu":
        attacking = pass_seconds(model.to(sample.device), images.to(sample.device))
        model.cpu()
    draws = 1 if model.spec.reit is None else DRAWS
    converting = len(list(model.modules())) * SECONDS_A_LAYER[str(request.format)]
    # The file and the model each answer a clean and an attacked image.
    return converting + len(sample.images) * (4 * on_cpu + 2 * steps * draws * attacking)


def _names(runs: list[Checkpoint]) -> list[str]:
    """The run folders' names, or the files' where a user has named them."""
    names = [run.path.absolute().parent.name if run.path.name in (BEST, LAST) else run.path.stem for run in runs]
    return names if len(set(names)) == len(names) else [f"{name} {number}" for number, name in enumerate(names, 1)]


def _convert(name: str, model: Classifier, calibration: Tensor | None, sample: Sample, request: Request) -> Exported:
    """The file to ship, once it has passed its check."""
    log.info("Exporting %s", name)
    graph = Graph(model, has_attention_map(model) and (request.attention or request.format == "app"))
    files = {"fp32": (exact := to_pt2(graph) if request.format == "pt2" else to_onnx(graph))}
    if request.int8:
        files["int8"] = quantise(exact) if calibration is None else calibrate(exact, calibration)
    figures, count = check(files, sample), len(sample.images)

    rows = []
    for form, each in figures.items():
        accuracy = f"{each.correct / count:.1%}" if request.samples else ""
        gap = f"{each.gap:.1e}" if form in files else ""
        rows.append([form, f"{each.size / 1e6:.2f} MB", f"{1000 * each.seconds:.1f} ms", accuracy, gap])
    title = f"{name} on {count:,} test images" if request.samples else f"{name} on noise"
    columns = ["", "Size", "One image, CPU", "Clean accuracy", "Logit gap"]
    _print_table(title, columns, rows, "`robustvit evaluate` measures robustness, of an ONNX file too.")
    lost = (figures["fp32"].correct - figures["int8"].correct) / count if request.int8 else 0
    if request.samples and lost > MOST_INT8_LOSS:
        log.warning("In 8 bits this model loses %.0f points of clean accuracy, so prefer fp32.", 100 * lost)
    return files.get("int8", exact)


def _attack(names: list[str], files: list[Exported], sample: Sample, request: Request) -> list[Example]:
    """The gallery's examples, which are the first images of the on-device test."""
    if not (request.gallery or request.on_device_test):
        return []
    test = on_device_test(files, sample, request.gallery or 0)
    if not test.kept:
        log.warning("No test image is classified correctly by every model, so none is attacked or shown.")
    elif request.on_device_test:
        rows = [
            [name, attack, f"{test.accuracy[attack][at]:.1%}", f"{test.overlap[attack][at]:.1%}"]
            for at, name in enumerate(names)
            for attack in ATTACKS
        ]
        title = f"On-device test, on the {test.kept:,} images that every model gets right"
        caption = f"{sample.threat.budget}. These attacks are weak: `robustvit evaluate` measures robustness."
        _print_table(title, ["Model", "Attack", "Top-1 accuracy", "Clean top three kept"], rows, caption)
    return test.examples


def _print_table(title: str, columns: list[str], rows: Iterable[list[str]], caption: str) -> None:
    table = Table(*columns, title=Text(printable(title)), caption=Text(caption))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
