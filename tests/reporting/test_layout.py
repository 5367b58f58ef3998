"""The page reads well on a phone, and to a newcomer."""

import base64
import os
import re

import pytest

from robustvit.commands import main
from robustvit.reporting.charts import chart_svg, choose_styles
from robustvit.reporting.overview import accuracy_tables, eps_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import Chart
from robustvit.reporting.verdicts import rankings
from tests.reporting import stored

SUITES = ["adaptive", "autoattack", "lightweight", "lightweight_trained", "quick", "reit"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Of two runs, only the second has a curve over eps."""
    made = tmp_path_factory.mktemp("runs")
    for name in ("first", "second"):
        for suite in SUITES:
            curve = {"0.05": 0.7, "0.2": 0.1} if (name, suite) == ("second", "quick") else {}
            place = (stored.run(made / name, name) if suite == SUITES[0] else made / name) / suite
            stored.evaluation(place, f"{name}/best.ckpt", name, 0.5, eps=0.1, suite=suite, curve=curve)
    classes = {"samples": 9, "clean_accuracy": 1.0, "clean_interval": [0, 1], "robust_accuracy": 0.5, "broken_into": {}}
    per_class = {name: classes | {"robust_interval": [0, 1]} for name in ("automobile", "motor scooter")}
    stored.model(made / "third", "candidates.third", 0.5, class_names=list(per_class), per_class=per_class, eps=0.3)
    return made


@pytest.fixture(scope="module")
def page_file(folder):
    return write_page(folder)


@pytest.fixture
def phone(page_file, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(page_file.as_uri())
    yield page
    page.close()


@pytest.mark.slow
def test_chart_text_is_of_a_size_to_read(phone):
    charts = phone.evaluate("[...document.images].map(image => [image.src, image.width])")
    assert len(charts) == 4
    for source, shown_width in charts:
        drawing = base64.b64decode(source.partition(",")[2]).decode()
        units = float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
        assert min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", drawing))) * shown_width / units >= 11


@pytest.mark.slow
def test_names_stay_in_sight_and_a_cue_shows_while_columns_are_hidden(phone):
    table = phone.locator("#accuracy .wide").first
    table.scroll_into_view_if_needed()
    on_top = """element => {
        const box = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.x + 4, box.y + box.height / 2));
    }"""
    name, cue = table.locator("tbody th").first, table.get_by_text("more")
    assert cue.count() == 1
    assert cue.evaluate(on_top)
    table.evaluate("element => element.scrollBy(10000, 0)")
    assert (name.evaluate(on_top), cue.evaluate(on_top)) == (True, False)
    phone.set_viewport_size({"width": 1280, "height": 800})
    table.scroll_into_view_if_needed()
    assert not cue.evaluate(on_top)


@pytest.mark.slow
def test_a_model_keeps_its_name_and_colour_in_every_chart(phone):
    keys = phone.locator(".legend li").evaluate_all(
        "all => all.map(key => [key.innerText, key.firstChild.style.color])"
    )
    assert len(keys) == 5
    assert sorted(text for text, _ in set(map(tuple, keys))) == ["● first", "● second"]
    assert len({colour for _, colour in keys}) == 2
    second = "#{:02x}{:02x}{:02x}".format(*map(int, re.findall(r"\d+", dict(keys)["● second"])))
    assert second.encode() in base64.b64decode(phone.locator("#eps img").get_attribute("src").partition(",")[2])


@pytest.mark.slow
def test_each_suite_is_explained(phone):
    assert phone.locator("#suites dt").all_inner_texts() == SUITES
    assert "A first look" in phone.locator("#suites dd").nth(SUITES.index("quick")).inner_text()


@pytest.mark.slow
def test_no_name_breaks_within_a_word(phone):
    lines = """cells => cells.map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return [cell.textContent, range.getClientRects().length];
    })"""
    names = dict(phone.locator("tbody th span").evaluate_all(lines))
    assert (names["automobile"], names["candidates.third"]) == (1, 1)


def test_one_model_gets_no_chart_of_clean_against_robust(folder):
    evaluations = survey(folder).evaluations.values()
    tables = accuracy_tables(evaluations, rankings(evaluations))
    assert [(len(table.rows), len(table.charts)) for table in tables] == [(2, 1), (1, 0)]


@pytest.mark.parametrize(("y", "lowest", "highest"), [(100, 90, 100), (0, 0, 10), (-5, -15, 5)])
def test_an_axis_in_per_cent_ends_where_the_figures_must(monkeypatch, y, lowest, highest):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    chart = Chart("", "points", "Clean (%)", "Robust (%)", {"a": [(100, y)]})
    chart_svg(chart, choose_styles([[chart]]))
    (low, high), (_, right) = drawn[0].get_ylim(), drawn[0].get_xlim()
    assert (lowest <= low <= y <= high <= highest, right) == (True, 100)


def test_the_eps_axis_counts_as_the_table_does(folder):
    (chart,) = eps_charts(survey(folder).evaluations.values())
    assert (chart.x_label, [eps for eps, _ in chart.series["second"]]) == ("eps", [0, 0.05, 0.1, 0.2])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_folder_names_need_be_neither_latin_nor_utf_8(tmp_path, capsys):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    for name in ("猫", os.fsdecode(b"th\xe9")):
        stored.evaluation(stored.run(folder / name, "w") / "quick", f"{name}/best.ckpt", "w", 0.5)
    main(["report", str(folder)])
    assert capsys.readouterr().out.endswith("report.html\n")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(f"<h3>{name}</h3>" in page for name in ("猫", "th\N{REPLACEMENT CHARACTER}"))
