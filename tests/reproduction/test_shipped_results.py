"""The results in experiments/results, against the tables and the docs that quote them."""

from pathlib import Path

import pytest

from robustvit.config.bundle import BUNDLE, RECORDED, SHIPPED
from robustvit.reporting.survey import survey
from robustvit.reproduction.collect import collect
from robustvit.reproduction.plan import Planner
from robustvit.reproduction.table_files import read_table_file

SIGNED = "{:+.1f} [{:.1f}, {:.1f}]"


@pytest.mark.parametrize(
    ("name", "count"), [("study-wrn", 3), ("study-deit", 3), ("study-deit-reit", 3), ("study-smart", 9)]
)
def test_a_table_finds_its_recorded_rows_and_the_docs_give_their_figures(tmp_path, name, count):
    planner = Planner(read_table_file(name), "pocket", tmp_path)
    table = collect(planner, planner.rows())
    assert any(note.startswith(RECORDED) and "a balanced sample" in note for note in table.notes)
    recorded = [row for row in table.rows if row.labels[2].endswith(RECORDED)]
    assert len(recorded) == count
    page = (BUNDLE / "docs" / "studies.md").read_text(encoding="utf-8")
    for row in recorded:
        clean, robust = row.cells["Clean"].ours, row.cells["adaptive"].ours
        is_difference = " - " in row.labels[2]
        clean_form, robust_form = (SIGNED, SIGNED) if is_difference else ("{:.1f}", "{:.1f} [{:.1f}, {:.1f}]")
        cells = clean_form.format(clean.value, *clean.interval), robust_form.format(robust.value, *robust.interval)
        assert "| {} | {} |".format(*cells) in page


def test_the_report_page_can_read_each_of_them_and_none_names_a_machines_folder():
    found = survey(SHIPPED)
    assert (found.problems, len(found.evaluations)) == ([], len(list(SHIPPED.rglob("report.json"))))
    for each in found.evaluations.values():
        assert each.run is not None
        assert (each.report.source["root"], Path(each.report.source["checkpoint"]).is_absolute()) == (None, False)
