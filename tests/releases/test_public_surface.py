"""Programs that follow a release's docs keep working. Additions pass, and so do the changes that are listed here.

The surface of 7a0e333 holds all of aa533b8's.
"""

import json
import operator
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
from robustvit.strategies import PGD
from tests.releases import inputs, surface
from tests.releases.inputs import probe_images

RECORDED = json.loads(Path(__file__).with_name("7a0e333").joinpath("surface.json").read_bytes())
CHANGED_FLAGS = {
    # A break, with its upgrade step in docs/changelog.md.
    "export": {"--gallery": "null"},
    # The same empty default, spelt otherwise.
    "evaluate": {"--curve": "[]"},
    # It is taken with the other flags of `fit`, which have no line of their own in this help.
    "prepare": {"--data.root": "gone"},
}
# These now default to None, which stands for what they were. The test of the config keys holds them to that.
UNSTATED = {"norm", "--objective.norm", "--seed_everything", "--config"}


@pytest.fixture
def release():
    return "7a0e333"


def blocks(page, *languages):
    return [text for language, text in RECORDED["programs"][page] if language in languages]


def positional(parameters):
    return [name for name, (kind, _) in parameters.items() if kind.startswith("POSITIONAL")]


@pytest.mark.parametrize("name", RECORDED["parameters"])
def test_every_call_that_was_valid_still_is(name):
    now, before = surface.parameters(name), RECORDED["parameters"][name]
    assert positional(now)[: len(positional(before))] == positional(before)
    assert before.keys() - now.keys() == set()
    assert {key for key, (_, default) in before.items() if default not in (None, now[key][1])} <= UNSTATED
    required = [key for key, (kind, default) in now.items() if default is None and not kind.startswith("VAR")]
    assert set(required) <= before.keys()


@pytest.mark.usefixtures("stored")
def test_objects_keep_their_attributes():
    model, images = robustvit.load("runs/digits"), probe_images()
    objects = {
        "Report": robustvit.evaluate(model, images, [0, 1], suite="suite.yaml"),
        "Certificate": robustvit.certify(model, images, [0, 1], sigma=0.1, draws=20, attack=False),
        "Threat": robustvit.Linf(0.1),
        "PGD": PGD(),
        "model": model,
    }
    assert objects["PGD"].threat == robustvit.Linf(8 / 255)
    for kind, names in RECORDED["attributes"].items():
        assert len(operator.attrgetter(*names)(objects[kind])) == len(names)


@pytest.mark.parametrize("command", RECORDED["flags"])
def test_a_verb_keeps_its_flags_with_their_defaults_and_choices(command):
    now, changed = surface.flags(command), {}
    for flag, before in RECORDED["flags"][command].items():
        if flag.endswith(".help"):
            continue
        if flag not in now:
            changed[flag] = "gone"
        elif before["default"] not in (None, now[flag]["default"]) and flag not in UNSTATED:
            changed[flag] = now[flag]["default"]
        elif not set(before["choices"]) <= set(now[flag]["choices"] or before["choices"]):
            changed[flag] = now[flag]["choices"]
    assert changed == CHANGED_FLAGS.get(command, {})


@pytest.mark.parametrize("words", RECORDED["changes"])
def test_config_keys_and_experiments_resolve_as_they_did(words):
    changes = RECORDED["changes"][words]
    before = RECORDED["defaults"] | changes
    before = {key: value for key, value in before.items() if key not in ("absent", *changes["absent"])}
    now = surface.settings(*words.split())
    assert {key: now.get(key, "gone") for key in before} == before


def test_shipped_files_keep_their_names():
    assert [name for name in RECORDED["files"] if not (BUNDLE / name).is_file()] == []


@pytest.mark.slow
@pytest.mark.parametrize("scale", RECORDED["jobs"])
def test_the_tables_jobs_keep_their_folders(scale):
    # first-rows has gained a row since.
    assert surface.job_folders(RECORDED["tables"], scale, later_model="cifar_resnet18") == RECORDED["jobs"][scale]


@pytest.mark.slow
@pytest.mark.usefixtures("stored")
def test_the_python_examples_of_the_docs_run(capsys):
    shutil.copytree("runs/digits", "runs/vits-reit")
    shutil.copy("exports/digits.onnx", "pgd.onnx")
    names = {"robustvit": robustvit, "timm": timm, "images": probe_images(), "labels": torch.tensor([0, 1])}
    names |= {"MyNet": lambda: inputs.my_code("make_net"), "model": inputs.my_code("make_net")}
    names |= {"train_set": inputs.my_code("Stripes"), "test_set": inputs.my_code("OtherStripes")}
    for page in ("README.md", "evaluation.md", "certify.md", "training.md", "export.md", "strategies.md"):
        shutil.rmtree("runs/mine", ignore_errors=True)
        for program in blocks(page, "python"):
            exec(program.replace('"max_epochs": 10', '"max_epochs": 1').replace("draws=1000", "draws=20"), names)
    assert re.search(r"^[01]\.\d+ [01]\.\d+ 0\.5\n(.*\n)*\d\n\Z", capsys.readouterr().out, re.MULTILINE)
    image = torch.rand(1, 3, 224, 224)
    assert not torch.equal(names["model"](image), names["model"](image))


@pytest.mark.slow
@pytest.mark.usefixtures("stored")
def test_the_docs_own_objectives_callback_attack_and_data_set_run():
    for block in blocks("extending.md", "python", "yaml"):
        Path(re.match(r"# (\S+)", block)[1]).write_text(block)
    cut_down = {"fit": "--config tiny.yaml --trainer.max_steps=1", "evaluate": "--samples 4", "export": "--samples 0"}
    for program, first, *rest in map(shlex.split, "".join(blocks("extending.md", "sh")).splitlines()):
        if program == "python":
            runpy.run_path(first, run_name="__main__")
        else:
            main([first, *rest, *cut_down[first].split()])
    assert "best corner" in read_report(Path("runs/margin/corners")).attacks
    assert "pairing.LogitPairing" in Path("runs/pairing/config.yaml").read_text()
    assert "gentle.GentleFirstEpoch" in Path("runs/gentle/config.yaml").read_text()
    assert robustvit.load("stripes.onnx")(torch.rand(2, 1, 8, 12)).shape == (2, 2)


@pytest.mark.usefixtures("stored")
def test_the_docs_config_and_suite_are_read():
    Path("config.yaml").write_text(*blocks("configuration.md", "yaml"))
    config = surface.settings("--config=config.yaml")
    assert (config["objective.class_path"], config["objective.eps"]) == ("trades", 4 / 255)
    Path("own.yaml").write_text(*blocks("suites.md", "yaml"))
    report = robustvit.evaluate(robustvit.load("runs/digits"), probe_images(), [0, 1], suite="own.yaml")
    assert list(report.attacks) == ["PGD-100", "FGSM"]
