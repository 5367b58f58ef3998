import hashlib
import json
import re
import sys
from itertools import product
from unittest.mock import ANY, Mock

import numpy as np
import pytest
import torch
from PIL import Image

import robustvit
from robustvit.bench import attack
from robustvit.commands import main
from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError
from robustvit.evaluation import measure
from robustvit.models.build import build, spec_for
from robustvit.models.checkpoint import Header, write_checkpoint
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ReitSpec
from robustvit.results.pictures import EXAMPLES
from robustvit.results.store import Store, read_report, read_rows
from robustvit.threats import named_threat

TINY = {"img_size": 8, "patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2}


def save_run(folder, data=None, reit=None):
    """A ViT trained for a moment, with a threat model that is not the default."""
    data = data or DataSpec()
    dataset = open_dataset(data)
    spec = spec_for(ModelConfig(image_size=8, arguments=TINY), dataset.class_names, 8, reit)
    torch.manual_seed(0)
    model, rows = build(spec), range(min(200, len(dataset.train)))
    images, labels = dataset.train.read(rows, 8), torch.from_numpy(dataset.train.labels[rows])
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    folder.mkdir(exist_ok=True)
    model.record_training(model.card.preprocess, dataset.seen)
    header = Header(model.spec, named_threat("linf", 12 / 255, resolution=8), data, {})
    write_checkpoint(folder / "best.ckpt", header, {"state_dict": model.state_dict(prefix="classifier.")})
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("run"))


def evaluate(out, *flags):
    main(["evaluate", "--suite=quick", "--samples=30", "--device=cpu", f"--out={out}", *map(str, flags)])
    return read_report(out)


@pytest.mark.slow
@pytest.mark.usefixtures("drawn_examples")
def test_a_run_is_evaluated_under_its_own_threat_model_as_in_python(run, tmp_path, capsys):
    report = evaluate(tmp_path, "--checkpoint", run, "--suite=adaptive")
    printed = capsys.readouterr().out
    assert "L-inf 12/255 at 8 px" in printed
    assert f"{report.robust_accuracy:.2%}" in printed
    assert "only a spot check" in printed
    assert re.search(r"Majority baseline +10.00%", printed)
    weakest = min(report.per_class, key=lambda name: report.per_class[name]["robust_accuracy"])
    assert re.search(rf"turn into *\n{weakest} +3 ", printed)
    assert report.command == f"robustvit evaluate --checkpoint={run} --samples=30 --device=cpu"

    test = open_test_set(DataSpec()).images.sample(30, 0)
    direct = robustvit.evaluate(robustvit.load(run), test.read(range(30), 8), test.labels, 12 / 255)
    assert (report.clean_accuracy, report.attacks) == (direct.clean_accuracy, direct.attacks)
    assert report.robust_accuracy < report.clean_accuracy

    stored, rows = json.loads((tmp_path / "report.json").read_text()), list(read_rows(tmp_path))
    assert stored["source"]["checkpoint_sha256"] == hashlib.sha256((run / "best.ckpt").read_bytes()).hexdigest()
    assert torch.__version__.startswith(stored["versions"]["torch"])
    assert [row.id for row in rows] == list(test.ids)
    assert sum(row.robust for row in rows) / 30 == pytest.approx(stored["robust_accuracy"])
    assert np.load(tmp_path / EXAMPLES)["adversarial_attention"].shape == (8, 8, 8)
    assert Image.open(tmp_path / "examples.png").width > 500


@pytest.mark.slow
def test_flags_change_the_threat_model_and_add_a_curve_and_repeats(run, tmp_path):
    flags = (
        "--threat.norm=l2",
        "--threat.eps=0.5",
        "--attack_resolution=16",
        "--curve=[2,0.1]",
        "--repeats=2",
        "--samples=9999",
    )
    report = evaluate(tmp_path, "--checkpoint", run, *flags)
    assert report.threat == named_threat("l2", 0.5, resolution=16)
    assert report.curve["0.1"] > report.curve["0.5"] == report.robust_accuracy > report.curve["2.0"]
    assert len(report.attack_details["PGD-10"]["repeats"]) == 2
    assert f"there are only {report.samples} test images" in report.warnings[0]
    assert (tmp_path / "curve.png").exists()


def test_a_curve_leaves_the_main_eps_its_own_attacks_and_examples(run, tmp_path, monkeypatch):
    monkeypatch.setattr("robustvit.results.pictures._save", lambda *_: None)
    flags = "--checkpoint", run, "--suite=adaptive", "--eps=0.4", "--samples=16"
    plain, curved = evaluate(tmp_path / "plain", *flags), evaluate(tmp_path / "curve", *flags, "--curve=[0.3]")
    assert curved.attacks == plain.attacks
    examples = np.load(tmp_path / "curve" / EXAMPLES)
    # The first are those that the model gets right.
    assert np.abs(examples["adversarial"] - examples["clean"])[:5].max((1, 2, 3)) == pytest.approx([0.4] * 5)


def test_a_run_given_as_pretrained_weights_is_scored_as_the_run_it_is(run, tmp_path):
    as_weights = evaluate(tmp_path / "a", "--model.name=vit_tiny_patch16_224", "--model.pretrained", run / "best.ckpt")
    assert as_weights == evaluate(tmp_path / "b", "--checkpoint", run)


def test_reit_settings_can_be_changed_or_switched_off(tmp_path):
    checkpoint = save_run(tmp_path / "run", reit=ReitSpec(0.3))
    changed = evaluate(tmp_path / "changed", "--checkpoint", checkpoint, "--reit.pair=false", "--samples=4")
    assert (changed.source["reit"]["intensity"], changed.source["reit"]["pair"]) == (0.3, False)
    assert "random" in changed.warnings[0]
    assert evaluate(tmp_path / "off", "--checkpoint", checkpoint, "--reit=null").warnings == []


def test_an_interrupted_evaluation_resumes_to_the_same_result(run, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "CHUNK_IMAGES", 10)
    whole, numbers = evaluate(tmp_path / "whole", "--checkpoint", run), []

    def interrupted_once(*arguments):
        numbers.append(arguments[-1])
        if numbers == [0, 1, 2]:
            raise KeyboardInterrupt
        return measure.measure(*arguments)

    monkeypatch.setattr("robustvit.evaluation.decisions.measure", interrupted_once)
    with pytest.raises(SystemExit):
        evaluate(tmp_path / "out", "--checkpoint", run)
    assert not (tmp_path / "out" / "report.json").exists()
    for _ in range(2):
        assert evaluate(tmp_path / "out", "--checkpoint", run) == whole
    assert numbers == [0, 1, 2, 2]
    assert list(read_rows(tmp_path / "out")) == list(read_rows(tmp_path / "whole"))


def test_no_evaluation_overwrites_another(run, tmp_path, capsys):
    first = evaluate(tmp_path, "--checkpoint", run)
    with pytest.raises(SystemExit):
        evaluate(tmp_path, "--checkpoint", run, "--eps=2/255")
    assert "differs in threat" in capsys.readouterr().err
    assert read_report(tmp_path) == first
    with Store(tmp_path / "busy").claimed({}), pytest.raises(SystemExit):
        evaluate(tmp_path / "busy", "--checkpoint", run)
    assert "another evaluation is writing" in capsys.readouterr().err


def test_a_folder_with_no_split_is_scored_on_its_held_out_images_alone(tmp_path):
    for number in range(20):
        folder = tmp_path / "photos" / ("=dark" if number < 10 else "$light_$")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 12 * number).save(folder / f"{number}.png")
    data = DataSpec("folder", str(tmp_path / "photos"))
    evaluate(tmp_path / "out", "--checkpoint", save_run(tmp_path / "run", data))
    assert {row.id for row in read_rows(tmp_path / "out")} == set(open_dataset(data).test.ids)


@pytest.fixture
def factories(tmp_path, monkeypatch):
    source = "from torch import nn\nmake = lambda n=10: nn.Sequential(nn.Flatten(), nn.Linear(192, n))\n"
    (tmp_path / "my_models.py").write_text(source + "seven = lambda: make(7)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    sys.path_importer_cache.clear()


def test_a_factory_is_found_in_the_working_directory(factories, tmp_path):
    report = evaluate(tmp_path / "out", "--model.factory=my_models.make", "--data.name=digits")
    assert report.threat == named_threat("linf", 8 / 255, resolution=8)


def test_a_change_to_any_one_image_makes_another_evaluation(factories, tmp_path, capsys):
    for number in range(20):
        (folder := tmp_path / "images" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 12 * number).save(folder / f"{number}.png")
    flags = "--model.factory=my_models.make", "--data.name=folder", "--data.root=images"
    first = evaluate(tmp_path / "first", *flags)
    Image.new("L", (8, 8), 255).save(tmp_path / "images" / list(read_rows(tmp_path / "first"))[10].id)
    assert evaluate(tmp_path / "second", *flags).source["images_sha256"] != first.source["images_sha256"]
    with pytest.raises(SystemExit):
        evaluate(tmp_path / "first", *flags)
    assert "differs in pixels" in capsys.readouterr().err


def test_a_test_folder_that_copies_the_training_folder_is_refused(factories, tmp_path, capsys):
    for part, label in product(["train", "test"], range(10)):
        (folder := tmp_path / "images" / part / str(label)).mkdir(parents=True)
        Image.new("L", (8, 8), 12 * label).save(folder / "0.png")
    with pytest.raises(SystemExit, match="2"):
        evaluate(tmp_path / "out", "--model.factory=my_models.make", "--data.name=folder", "--data.root=images")
    assert "on all 10 of these images" in capsys.readouterr().err


def test_a_change_to_a_factorys_code_makes_another_evaluation(factories, tmp_path, monkeypatch, capsys):
    flags = "--model.factory=my_models.make", "--data.name=digits"
    assert evaluate(tmp_path / "out", *flags) == evaluate(tmp_path / "out", *flags, "--batch_size=3")
    monkeypatch.setattr(torch.nn.Flatten, "forward", lambda _, images: 2 * images.flatten(1) - 1)
    with pytest.raises(SystemExit):
        evaluate(tmp_path / "out", *flags)
    assert "differs in outputs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "exactly one of"),
        ("--checkpoint={run} --model.name=resnet18", "exactly one of"),
        ("--model.name=resnet18 --model.pretrained={run}", "holds a vit_tiny_patch16_224, not a resnet18"),
        ("--checkpoint=missing", "no checkpoint"),
        ("--checkpoint={run} --norm=l2", "no default eps"),
        ("--checkpoint={run} --eps=8", "8/255"),
        ("--checkpoint={run} --eps=2/255 --threat.eps=4/255", "--threat.eps 4/255 conflicts with --eps 2/255"),
        ("--checkpoint={run} --curve=[4]", "4/255"),
        ("--checkpoint={run} --samples=0", "samples must be at least 1"),
        ("--checkpoint={run} --reit.strength=1", "no setting reit.strength"),
        ("--checkpoint={run} --reit.intensity=high", "reit.intensity"),
        ("--checkpoint={run} --reit.intensity=-1", "reit.intensity must be at least 0"),
        ("--checkpoint={run} --suite=shift --shifted_root=.", "for --data.name imagenet"),
        ("--model.factory=my_models.make", "give --data.name"),
        ("--model.factory=my_models.absent --data.name=digits", "my_models.absent failed"),
        ("--model.factory=builtins.dict --data.name=digits", "must return a torch.nn.Module"),
        ("--model.factory=my_models.seven --data.name=digits", "the model has 7 classes, but the images have 10"),
        ("--model.name=test_resnet --model.pretrained=false --data.name=digits", "class 0 is not among the model's"),
    ],
)
def test_bad_input_gives_one_line_and_no_folder(run, factories, tmp_path, capsys, flags, cause):
    with pytest.raises(SystemExit, match="2"):
        evaluate(tmp_path / "out", *flags.format(run=run).split())
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_benchmark_compares_verdicts_and_keeps_the_references(run, tmp_path, monkeypatch):
    # A budget that breaks every image in the reference's first attack, which keeps it quick.
    settings = {"samples": 6, "eps": 0.5, "device": "cpu", "cache": str(tmp_path), "rounds": 2}
    (case,) = attack.run([str(run)], **settings)
    (kept,) = tmp_path.iterdir()
    assert case["ratio"] == read_report(kept).passes / case["adaptive_passes"]
    assert (case["adaptive_accuracy"], case["reference_accuracy"], case["points_above_reference"]) == (0, 0, 0)
    monkeypatch.delattr("robustvit.evaluation.single_attacks.autoattack")
    assert case["time_ratio"] == case["reference_seconds"] / case["adaptive_seconds"]
    before, after = case["adaptive_seconds_by_round"]
    assert case["adaptive_seconds"] == (before + after) / 2
    untimed = {
        "adaptive_seconds": ANY,
        "adaptive_seconds_by_round": [ANY],
        "reference_seconds": None,
        "time_ratio": None,
    }
    assert attack.run([str(run)], **settings) == [case | untimed]


@pytest.mark.slow
def test_under_a_patch_the_benchmark_needs_sparse_rs_and_gives_it_the_area(run, tmp_path, monkeypatch):
    settings = {"samples": 6, "norm": "patch", "eps": 3, "device": "cpu", "cache": str(tmp_path), "rounds": 1}
    monkeypatch.setitem(sys.modules, "rs_attacks", None)
    with pytest.raises(InputError, match="sparse-rs on PYTHONPATH"):
        attack.run([str(run)], **settings)

    idle = Mock(**{"RSAttack.return_value.perturb": lambda images, labels: (None, images)})
    monkeypatch.setitem(sys.modules, "rs_attacks", idle)
    (case,) = attack.run([str(run)], **settings)
    assert idle.RSAttack.call_args.kwargs["eps"] == 9
    assert case["adaptive_accuracy"] < case["reference_accuracy"] == case["clean_accuracy"]


@pytest.mark.gpu
def test_the_command_runs_a_reit_model_on_a_gpu(tmp_path):
    checkpoint = save_run(tmp_path / "run", reit=ReitSpec(0.1))
    on_gpu = evaluate(tmp_path / "gpu", "--checkpoint", checkpoint, "--suite=adaptive", "--device=cuda")
    assert on_gpu.robust_accuracy <= evaluate(tmp_path / "cpu", "--checkpoint", checkpoint).robust_accuracy + 0.05


def test_the_gate_has_its_own_exit_code_also_for_a_finished_folder(run, tmp_path, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit, match="3"):
            evaluate(tmp_path, "--checkpoint", run, "--eps=1/255", "--min_robust_accuracy=99%")
        printed = capsys.readouterr()
        assert "Robust accuracy" in printed.out
        assert "below the minimum of 99%" in printed.err
    report = read_report(tmp_path)
    assert "min_robust" not in report.command
    evaluate(tmp_path, "--checkpoint", run, "--eps=1/255", f"--min_robust_accuracy={report.robust_accuracy}")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--min_robust_accuracy=45"], "write 0.45 or 45%"),
        (["--min_robust_accuracy=0,45"], "such as 0.45"),
        (["--min_robust_accuracy="], "such as 0.45"),
        (["--min_robust_accuracy=nan"], "such as 0.45"),
        (["--min_robust_accuracy=0.4", "--suite=corruptions"], "nothing to judge"),
        (["--save_adversarial="], "is empty"),
    ],
)
def test_a_bad_gate_or_folder_is_refused_before_the_model_is_read(tmp_path, capsys, flags, expected):
    with pytest.raises(SystemExit, match="2"):
        evaluate(tmp_path, "--checkpoint=absent", *flags)
    assert expected in capsys.readouterr().err
