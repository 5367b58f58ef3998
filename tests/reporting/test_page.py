"""The page of real runs, evaluations and certificates."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.errors import InputError
from robustvit.reporting.formats import write_table
from robustvit.reporting.overview import eps_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import Cell, Measured, Table, TableRow
from robustvit.results.store import read_report
from tests import tiny

pytestmark = pytest.mark.slow
ODD = "<script>alert(1) '$(x) a_b%"
FACTORY = """import torch

def old():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))
"""
AUDITED = ["--model.factory=page_candidates.old", "--data.name=folder", "--data.root=photos", "--device=cpu"]


def no_pictures():
    return mock.patch.multiple("robustvit.results.pictures", _save=mock.DEFAULT, _draw_examples=mock.DEFAULT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, request):
    """Results that were made with relative paths in a project's folder, and then moved further down."""
    project = tmp_path_factory.mktemp("my project")
    with chdir(project):
        Path("page_candidates.py").write_text(FACTORY)
        Path("mine.yaml").write_text(
            (BUNDLE / "configs/suites/quick.yaml").read_text().replace("steps: 10", "steps: 1")
        )
        Image.fromarray(np.eye(8, dtype=bool)).save("mask.png")
        for number in range(4):
            (place := Path("photos/test", ["tumour", "healthy"][number % 2])).mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), 60 * number).save(place / f"Jane_Roe_{number}.png")

        odd = tiny.train(Path("made", ODD), objective="fgsm", reit={"search_steps": 1}, trainer__max_epochs=1)
        plain = tiny.train(Path("made/plain"), objective="nat", optimizer__lr=0.01)
        quick = ["evaluate", "--suite=quick", "--device=cpu"]
        # That fixture gives the function that really draws.
        with mock.patch("robustvit.results.pictures._draw_examples", request.getfixturevalue("_blank_examples")):
            main([*quick, f"--checkpoint={plain}", f"--out={plain}/quick", "--samples=20", "--curve=[2/255]"])
        main(["evaluate", *AUDITED, "--suite=mine.yaml", "--threat.mask=mask.png", "--out=made/mask"])
        with no_pictures():
            main([*quick, f"--checkpoint={odd}", f"--out={odd}/quick", "--samples=2", "--reit.pair=false", "--seed=3"])
            main([*quick, f"--checkpoint={plain}", f"--out={plain}/weak", "--samples=20", "--threat.eps=1/255"])
        main(["certify", *AUDITED, "--sigma=0.25", "--draws=20", "--out=made/proof"])

        rows = [TableRow((ODD, ODD), {ODD: Cell(Measured(12.5), 10.0, ("../plain/quick",))})]
        command = {"command": "robustvit report made", "working_directory": str(project)}
        write_table(Path("made/tables"), Table("t", ODD, "pocket", ("data", ODD), {ODD: "percent"}, rows, **command))
        Path("made/broken").mkdir()
        Path("made/broken/report.json").write_text("{")
        Path("further").mkdir()
        moved = Path("made").rename("further/moved").absolute()
        Path("made").symlink_to("further/moved")
    main(["report", str(moved)])
    yield moved
    sys.modules.pop("page_candidates", None)


def test_the_page_in_a_browser(folder, browser, tmp_path):
    sent = shutil.copy(folder / "report.html", tmp_path / "sent.html")
    page, problems, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: problems.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(sent.as_uri())

    assert page.locator("h2").all_inner_texts() == [
        *("Verdict", "Warnings", "Tables", "Accuracy", "By class", "Accuracy against eps", "Proven accuracy"),
        *("Learning curves", "Attacked examples", "Suites", "Runs and commands"),
    ]
    assert page.locator("script").count() == 0
    assert page.locator("#tables h3").inner_text() == f"{ODD} (pocket scale)"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 6
    targets = "[...document.links].map(link => document.querySelectorAll(link.hash))"
    assert page.evaluate(f"{targets}.every(found => found.length == 1 && !found[0].closest('details'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    warnings = page.locator("#warnings").inner_text()
    assert "broken/report.json is damaged" in warnings
    assert "The model is random" in warnings
    assert not page.locator("#commands").get_by_text("PGD-10", exact=True).first.is_visible()

    figure = page.locator("#accuracy table", has_text="8/255 at 8 px").locator("tr", has_text="20 images").locator("a")
    assert figure.last.inner_text() == f"{100 * read_report(folder / 'plain/quick').robust_accuracy:.2f}"
    figure.last.click()
    command = page.locator(":target pre")
    assert command.is_visible()
    assert "--checkpoint=further/moved/plain/best.ckpt" in command.inner_text()
    assert (problems, [url for url in requests if not url.startswith("data:")]) == ([], [sent.as_uri()])


def test_the_page_holds_no_private_image_file_name_or_path(folder):
    page = (folder / "report.html").read_text()
    assert (page.count("image/webp"), "Jane_Roe" in page, str(folder.parents[1]) in page) == (1, False, False)


def test_own_images_go_in_on_request(folder, tmp_path, capsys):
    main(["report", str(shutil.copytree(folder / "mask", tmp_path / "mask")), "--own_images"])
    page = Path(capsys.readouterr().out.strip()).read_text()
    assert (page.count("image/webp"), "Jane_Roe" in page) == (1, False)


def run_as_a_shell_would(line, start, *more):
    """A real shell reads the line, and says in which folder and with which words it would start robustvit."""
    script = f'robustvit() {{ printf "%s\\0" "$(pwd -P)" "$@"; }}; cd "$1" && {line}'
    said = subprocess.run(["sh", "-c", script, "sh", start], capture_output=True, check=True).stdout
    place, *words, _ = os.fsdecode(said).split("\0")
    sys.modules.pop("page_candidates", None)
    path = [each for each in sys.path if not Path(each, "page_candidates.py").exists()]
    with chdir(place), no_pictures(), mock.patch.object(sys, "path", path):
        main([*words, *more])


def test_each_command_gives_the_same_result_again_where_the_page_says(folder, tmp_path):
    found, linked = survey(folder), folder.parents[1] / "made"
    results = {path: each.command.line for path, each in (found.evaluations | found.certificates).items()}
    trainings = {path: run.command.line for path, run in found.runs.items()}
    shown = re.findall("<pre>([^<]*robustvit [^<]*)</pre>", (folder / "report.html").read_text())
    table = "(cd -P ../.. && robustvit report made)"
    assert sorted(map(html.unescape, shown)) == sorted([*results.values(), *trainings.values(), table])
    assert len(results) == 5

    for path, line in results.items():
        run_as_a_shell_would(line, linked, f"--out={tmp_path / path}")
        for file in [*(folder / path).glob("*.jsonl"), *(folder / path).glob("request.json")]:
            assert (tmp_path / path / file.name).read_text() == file.read_text()
    run_as_a_shell_would(trainings[Path(ODD)], linked, f"--out={tmp_path / 'again'}")
    assert tiny.metrics(tmp_path / "again", "train/loss") == tiny.metrics(folder / ODD, "train/loss")


def test_a_command_whose_folder_is_gone_runs_beside_the_page_and_says_so(folder, tmp_path, text_of):
    run = shutil.copytree(folder / "plain", tmp_path / "sent/plain", ignore=shutil.ignore_patterns("weak"))
    report = json.loads((run / "quick/report.json").read_text())
    report["source"]["working_directory"] = str(tmp_path / "cluster")
    (run / "quick/report.json").write_text(json.dumps(report))
    assert "is unknown or not here" in text_of(run.parent, "commands")
    (each,) = survey(run.parent).evaluations.values()
    run_as_a_shell_would(each.command.line, run.parent, "--out=again")
    assert (run.parent / "again/images.jsonl").read_text() == (run / "quick/images.jsonl").read_text()


def test_a_changed_suite_is_named_so_and_a_certificate_stands_as_numbers(folder, text_of):
    found = survey(folder)
    assert {each.conditions.suite for each in found.evaluations.values()} == {"quick", "quick, changed"}
    (proof,) = (each.report for each in found.certificates.values())
    copy = shutil.copytree(folder / "proof", Path("proof"))
    plain = json.loads((copy / "certificate.json").read_text())
    (copy / "certificate.json").write_text(json.dumps(plain | {"warnings": ["Little is proven."]}))
    assert "Little is proven. (1 result) page_candidates.old: certificate at sigma 0.25" in text_of(copy, "warnings")
    text = text_of(copy, "proven")
    assert f"0 {proof.proven[0]:.1%} {proof.attacked[0]:.1%}" in text
    assert all(words in text for words in ("Sigma is the size", "abstains, which counts as wrong"))


def test_an_evaluation_from_before_a_resume_is_of_former_weights(folder, tmp_path):
    run = shutil.copytree(folder / "plain", tmp_path / "plain", ignore=shutil.ignore_patterns("weak"))
    report = json.loads((run / "quick/report.json").read_text())
    report["source"] |= {"working_directory": str(tmp_path), "checkpoint": "plain/best.ckpt"}
    (run / "quick/report.json").write_text(json.dumps(report))
    # The latest weights are then the best known, so best.ckpt is sure to change.
    longer = {"objective": "nat", "optimizer__lr": 0.01, "trainer__max_epochs": 4, "trainer__limit_val_batches": 0}
    tiny.train(run, resume=run / "last.ckpt", **longer)
    found = survey(tmp_path)
    assert [run.name for run in found.runs.values()] == ["plain"]
    assert [(each.name, each.run, each.command) for each in found.evaluations.values()] == [
        ("plain, former weights", None, None)
    ]


def test_a_curve_joins_the_evaluations_of_one_model(folder):
    (chart,) = eps_charts(survey(folder / "plain").evaluations.values())
    quick, weak = (read_report(folder / "plain" / name) for name in ("quick", "weak"))
    accuracies = {0: quick.clean_accuracy, 1: weak.robust_accuracy, 2: quick.curve["2/255"], 8: quick.robust_accuracy}
    assert chart.series == {"plain": [(eps, 100 * accuracy) for eps, accuracy in accuracies.items()]}


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("run.json", lambda _: '{"format": 1, "model": 3}'),
        ("metrics.csv", lambda _: "a,b\n1,2\n"),
        ("metrics.csv", lambda _: "step,epoch\n1,inf\n"),
        ("metrics.csv", lambda _: "step,epoch,val/clean_accuracy\n1,0,1.5\n"),
        ("quick/request.json", lambda text: text[:50]),
        ("weak/examples.png", lambda _: "text"),
        ("quick/report.json", lambda text: json.dumps(json.loads(text) | {"samples": 0})),
        ("quick/report.json", lambda text: json.dumps(json.loads(text) | {"attack_details": {}})),
    ],
)
def test_a_damaged_file_is_named_and_the_rest_is_shown(folder, tmp_path, text_of, file, damage):
    run = shutil.copytree(folder / "plain", tmp_path / "plain", ignore=shutil.ignore_patterns("*.png", "*.ckpt"))
    (run / file).write_text(damage((run / file).read_text() if (run / file).exists() else ""))
    page = text_of(run)
    assert f"Left out: plain/{file}" in page
    assert "1/255" in page


def test_a_folder_with_nothing_to_show_is_refused(tmp_path):
    for path, message in ((tmp_path, "holds no runs"), (tmp_path / "absent", "is not a folder")):
        with pytest.raises(InputError, match=message):
            write_page(path)
