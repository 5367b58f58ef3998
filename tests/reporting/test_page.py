import html
import json
import re
import shlex
import shutil
from unittest import mock

import pytest

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.errors import InputError
from robustvit.evaluation.request import evaluate_into
from robustvit.reporting.formats import write_table
from robustvit.reporting.overview import accuracy_tables, eps_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import Cell, Measured, Table, TableRow
from robustvit.results.store import read_report
from robustvit.threats.fraction import Fraction
from tests import tiny

ODD = "<script>alert(1) '$(x) a_b%"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two runs that were evaluated in one place and then moved, as from a cluster."""
    made = tmp_path_factory.mktemp("made")
    odd = tiny.train(made / ODD, objective="fgsm", reit={"search_steps": 1}, trainer__max_epochs=1)
    plain = tiny.train(made / "plain", objective="nat", optimizer__lr=0.01)
    shared = {"suite": "quick", "device": "cpu"}
    evaluate_into(odd, odd / "quick", samples=2, reit={"pair": False}, seed=3, **shared)
    evaluate_into(plain, plain / "quick", samples=20, curve=[Fraction("2/255")], **shared)
    with mock.patch("robustvit.evaluation.job.save_examples"):
        evaluate_into(plain, plain / "weak", samples=20, eps=Fraction("1/255"), **shared)
    cell = Cell(Measured(12.5), 10.0, ("../plain/quick",))
    write_table(
        made / "tables", Table("t", ODD, "pocket", ("data", ODD), {ODD: "percent"}, [TableRow((ODD, ODD), {ODD: cell})])
    )
    (made / "broken").mkdir()
    (made / "broken" / "report.json").write_text("{")
    return made.rename(made.with_name("moved"))


def test_the_page_in_a_browser(folder, browser, capsys, tmp_path):
    main(["report", str(folder)])
    sent = shutil.copy(capsys.readouterr().out.strip(), tmp_path / "sent.html")
    page, faults, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: faults.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(sent.as_uri())

    assert page.locator("h2").all_inner_texts() == [
        *("Tables", "Accuracy", "Suites", "Warnings", "By class", "Accuracy against eps"),
        *("Learning curves", "Attacked examples", "Runs and commands"),
    ]
    assert page.locator("script").count() == 0
    assert page.locator("#tables h3").inner_text() == f"{ODD} (pocket scale)"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 8
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    warnings = page.locator("#warnings").inner_text()
    assert "broken/report.json is damaged" in warnings
    assert "The model is random" in warnings

    figure = page.locator("#accuracy table", has_text="8/255").locator("tr", has_text="plain").locator("a").last
    assert figure.inner_text() == f"{100 * read_report(folder / 'plain/quick').robust_accuracy:.2f}"
    figure.click()
    command = page.locator(":target pre")
    assert command.is_visible()
    assert "--checkpoint=plain/best.ckpt" in command.inner_text()
    assert (faults, [url for url in requests if not url.startswith("data:")]) == ([], [sent.as_uri()])


def test_the_commands_give_the_same_results_again(folder, tmp_path, monkeypatch):
    found = survey(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("robustvit.evaluation.job.save_examples", lambda *_: None)
    for number, each in enumerate(each for path, each in found.evaluations.items() if path.name == "quick"):
        main([*shlex.split(each.command)[1:], f"--out={tmp_path / str(number)}", "--device=cpu"])
        for name in ("request.json", "images.jsonl"):
            assert (tmp_path / str(number) / name).read_text() == (each.path / name).read_text()
    assert number == 1
    run = next(run for run in found.runs.values() if run.name == ODD)
    main([*shlex.split(run.command)[1:], f"--out={tmp_path / 'again'}"])
    assert tiny.metrics(tmp_path / "again", "train/loss") == tiny.metrics(run.path, "train/loss")


def test_an_evaluation_from_before_a_resume_is_of_former_weights(folder, tmp_path):
    run = shutil.copytree(folder / "plain", tmp_path / "plain", ignore=shutil.ignore_patterns("weak"))
    # The latest weights are then the best known, so best.ckpt is sure to change.
    longer = {"objective": "nat", "optimizer__lr": 0.01, "trainer__max_epochs": 4, "trainer__limit_val_batches": 0}
    tiny.train(run, resume=run / "last.ckpt", **longer)
    tiny.train(tmp_path / "steps", objective="nat", trainer__max_steps=4)
    found = survey(tmp_path)
    assert [run.name for run in found.runs.values()] == ["plain", "steps"]
    assert [(each.name, each.run, each.command) for each in found.evaluations.values()] == [
        ("plain, former weights", None, "")
    ]


def test_the_command_of_a_changed_suite_runs_that_suite(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("robustvit.evaluation.job.save_examples", lambda *_: None)
    shipped = (BUNDLE / "configs/suites/quick.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(shipped.replace("steps: 10", "steps: 1"))
    evaluate_into(folder / "plain", "first", suite="mine.yaml", samples=2, device="cpu")
    (each,) = survey(tmp_path).evaluations.values()
    shown = re.search(r"<summary>(suite-\w+\.yaml)</summary><pre>(.*?)</pre>", write_page(tmp_path).read_text(), re.S)
    (tmp_path / shown[1]).write_text(html.unescape(shown[2]))
    main([*shlex.split(each.command)[1:], "--out=again", "--device=cpu"])
    assert (tmp_path / "again/request.json").read_text() == (tmp_path / "first/request.json").read_text()


def test_threat_models_and_scales_get_tables_of_their_own(folder, tmp_path):
    for scale in ("pocket", "smoke"):
        shutil.copytree(folder / "plain", tmp_path / scale / "runs" / "digits-vit_tiny-nat-0123456789")
    evaluations = list(survey(tmp_path).evaluations.values())
    assert {table.title: len(table.rows) for table in accuracy_tables(evaluations)} == {
        f"digits, {scale} scale, L-inf {eps}/255 at 8 px": 1 for scale in ("pocket", "smoke") for eps in (1, 8)
    }
    pocket, _ = eps_charts(evaluations)
    quick, weak = (read_report(folder / "plain" / name) for name in ("quick", "weak"))
    accuracies = {0: quick.clean_accuracy, 1: weak.robust_accuracy, 2: quick.curve["2/255"], 8: quick.robust_accuracy}
    assert pocket.series == {"vit_tiny nat": [(eps, 100 * accuracy) for eps, accuracy in accuracies.items()]}


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("config.yaml", lambda _: "model: 3"),
        ("metrics.csv", lambda _: "a,b\n1,2\n"),
        ("metrics.csv", lambda _: "step,epoch\n1,inf\n"),
        ("metrics.csv", lambda _: "step,epoch,val/clean_accuracy\n1,0,1.5\n"),
        ("quick/request.json", lambda text: text[:50]),
        ("weak/examples.png", lambda _: "text"),
        ("quick/report.json", lambda text: json.dumps(json.loads(text) | {"samples": 0})),
        ("quick/report.json", lambda text: json.dumps(json.loads(text) | {"attack_details": {}})),
    ],
)
def test_a_damaged_file_is_named_and_the_rest_is_shown(folder, tmp_path, monkeypatch, file, damage):
    run = shutil.copytree(folder / "plain", tmp_path / "plain", ignore=shutil.ignore_patterns("*.png", "*.ckpt"))
    (run / file).write_text(damage((run / file).read_text() if (run / file).exists() else ""))
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")
    page = write_page(run).read_text()
    assert f"Left out: {run}" in page
    assert "1/255" in page


def test_a_folder_with_nothing_to_show_is_refused(tmp_path):
    for path, message in ((tmp_path, "holds no runs"), (tmp_path / "absent", "is not a folder")):
        with pytest.raises(InputError, match=message):
            write_page(path)
