"""Programs written against a release keep working. Additions pass, and removals and changes of meaning fail."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import timm
import torch

import robustvit
from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.results.store import read_report
from tests.releases import surface
from tests.releases.inputs import probe_images

RECORDED = json.loads(Path(__file__).with_name("aa533b8").joinpath("surface.json").read_bytes())
# Users met these objects, but no page showed where their classes lived.
MOVED = {"robustvit.specs.threat.ThreatModel": "robustvit.threats.Threat"}


def blocks(page, *languages):
    return [text for language, text in RECORDED["programs"][page] if language in languages]


def positional(parameters):
    return [name for name, (kind, _) in parameters.items() if kind.startswith("POSITIONAL")]


@pytest.mark.parametrize("name", RECORDED["parameters"])
def test_every_call_that_was_valid_still_is(name):
    now, before = surface.parameters(name), RECORDED["parameters"][name]
    assert positional(now)[: len(positional(before))] == positional(before)
    assert now.keys() >= before.keys()
    assert [key for key, (_, default) in before.items() if default not in (None, now[key][1])] == []
    required = [key for key, (kind, default) in now.items() if default is None and not kind.startswith("VAR")]
    assert set(required) <= before.keys()


@pytest.mark.parametrize("name", RECORDED["attributes"])
def test_objects_keep_their_attributes(name):
    assert surface.attributes(MOVED.get(name, name)) >= set(RECORDED["attributes"][name])


@pytest.mark.parametrize("command", RECORDED["flags"])
def test_a_verb_keeps_its_flags_with_their_defaults_and_choices(command):
    now = surface.flags(command)
    for flag, before in RECORDED["flags"][command].items():
        assert before["default"] in (None, now[flag]["default"]), flag
        assert set(before["choices"]) <= set(now[flag]["choices"] or before["choices"]), flag


@pytest.mark.parametrize("words", RECORDED["changes"])
def test_config_keys_and_experiments_resolve_as_they_did(words):
    changes = RECORDED["changes"][words]
    before = RECORDED["defaults"] | changes
    before = {key: value for key, value in before.items() if key not in ("absent", *changes["absent"])}
    now = surface.settings(*words.split())
    assert {key: now.get(key, "gone") for key in before} == before


def test_shipped_files_keep_their_names():
    assert [name for name in RECORDED["files"] if not (BUNDLE / name).is_file()] == []


@pytest.mark.parametrize("paper_and_scale", RECORDED["jobs"])
def test_the_tables_jobs_keep_their_folders(paper_and_scale, monkeypatch):
    monkeypatch.setattr("robustvit.reproduction.estimate.job_seconds", lambda _: {})
    paper, scale = paper_and_scale.split()
    tables = [Path(file).stem for file in RECORDED["files"] if file.startswith(f"configs/tables/{paper}-")]
    assert surface.job_folders(tables, scale) == RECORDED["jobs"][paper_and_scale]


@pytest.mark.usefixtures("stored")
def test_the_python_examples_of_the_docs_run(capsys, monkeypatch):
    shutil.copytree("runs/digits", "runs/pocket")
    shutil.copytree("runs/digits", "runs/vits-reit")
    shutil.copy("exports/digits.onnx", "pgd.onnx")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    names = {"images": probe_images(), "labels": torch.tensor([0, 1]), "robustvit": robustvit, "timm": timm}
    for page in ("README.md", "evaluation.md", "training.md", "export.md", "strategies.md"):
        (program,) = blocks(page, "python")
        exec(program, names)
    assert re.fullmatch(r"[01]\.\d+ [01]\.\d+ \[.*\]\n\d\n", capsys.readouterr().out)
    image = torch.rand(1, 3, 224, 224)
    assert not torch.equal(names["model"](image), names["model"](image))


@pytest.mark.usefixtures("stored")
def test_the_docs_own_objectives_attack_and_data_set_run():
    for block in blocks("extending.md", "python", "yaml"):
        Path(re.match(r"# (\S+)", block)[1]).write_text(block)
    cut_down = {"fit": "--config tiny.yaml --trainer.max_steps=1", "evaluate": "--samples 4"}
    for program, first, *rest in map(shlex.split, "".join(blocks("extending.md", "sh")).splitlines()):
        if program == "python":
            runpy.run_path(first)
        else:
            main([first, *rest, *cut_down[first].split()])
    assert "best corner" in read_report(Path("runs/margin/corners")).attacks
    assert "pairing.LogitPairing" in Path("runs/pairing/config.yaml").read_text()
    assert robustvit.load("runs/stripes")(probe_images()).shape == (2, 2)


@pytest.mark.usefixtures("stored")
def test_the_docs_config_and_suite_are_read():
    Path("config.yaml").write_text(*blocks("configuration.md", "yaml"))
    config = surface.settings("--config=config.yaml")
    assert (config["objective.class_path"], config["objective.eps"]) == ("trades", 4 / 255)
    Path("own.yaml").write_text(*blocks("suites.md", "yaml"))
    report = robustvit.evaluate(robustvit.load("runs/digits"), probe_images(), [0, 1], suite="own.yaml")
    assert list(report.attacks) == ["PGD-100", "FGSM"]
