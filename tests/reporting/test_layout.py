"""The page reads well on a phone, and to a newcomer."""

import base64
import os
import re

import pytest

from robustvit.commands import main
from robustvit.reporting.overview import eps_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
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
    write_page(made)
    return made


@pytest.fixture
def phone(folder, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((folder / "report.html").as_uri())
    yield page
    page.close()


def test_chart_text_is_of_a_size_to_read(phone):
    charts = phone.evaluate("[...document.images].map(image => [image.src, image.width])")
    assert len(charts) == 4
    for source, shown_width in charts:
        drawing = base64.b64decode(source.partition(",")[2]).decode()
        units = float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
        assert min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", drawing))) * shown_width / units >= 11


def test_names_stay_in_sight_and_a_cue_shows_while_columns_are_hidden(phone):
    table = phone.locator("#accuracy .wide")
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


def test_a_model_keeps_its_name_and_colour_in_every_chart(phone):
    keys = phone.locator(".legend li").evaluate_all(
        "all => all.map(key => [key.innerText, key.firstChild.style.color])"
    )
    assert len(keys) == 5
    assert sorted(text for text, _ in set(map(tuple, keys))) == ["● first", "● second"]
    assert len({colour for _, colour in keys}) == 2
    second = "#{:02x}{:02x}{:02x}".format(*map(int, re.findall(r"\d+", dict(keys)["● second"])))
    assert second.encode() in base64.b64decode(phone.locator("#eps img").get_attribute("src").partition(",")[2])


def test_each_suite_is_explained(phone):
    assert phone.locator("#suites dt").all_inner_texts() == SUITES
    assert "A first look" in phone.locator("#suites dd").nth(SUITES.index("quick")).inner_text()


def test_the_eps_axis_counts_as_the_table_does(folder):
    (chart,) = eps_charts(survey(folder).evaluations.values())
    assert (chart.x_label, [eps for eps, _ in chart.series["second"]]) == ("eps", [0, 0.05, 0.1, 0.2])


@pytest.mark.filterwarnings("error")
def test_folder_names_need_be_neither_latin_nor_utf_8(tmp_path, capsys):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    for name in ("猫", os.fsdecode(b"th\xe9")):
        stored.evaluation(stored.run(folder / name, "w") / "quick", f"{name}/best.ckpt", "w", 0.5)
    main(["report", str(folder)])
    assert capsys.readouterr().out.endswith("report.html\n")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(f"<b>{name}</b>" in page for name in ("猫", "th\N{REPLACEMENT CHARACTER}"))
