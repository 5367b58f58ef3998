import csv
import io
import shutil
import subprocess
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from robustvit.errors import InputError
from robustvit.reporting.formats import latex, markdown, spreadsheet, text_blocks, write_table
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow, read_table
from robustvit.reporting.terminal import print_table

NAMES = ["<script>", "=1+1", "a_b%", "[red]x[/red]", "*a*|_b_", r"\input{x} $^~#&", "[x](y)", "@SUM(1)", "-2"]
WEAK, STRONG = "L-inf 2/255 at 32 px", "L-inf 8/255 at 32 px"


def table_of(rows, scale="paper"):
    rows = [TableRow(("cifar10", name), {"PGD": cell}) for name, cell in rows]
    return Table("t", "A & B", scale, ("data", "run"), {"PGD": "percent"}, rows, ["50% of\n<b>"])


NAMED = table_of([(name, Cell(Measured.share(0.5, 100, STRONG), 48.0)) for name in NAMES])


def test_a_difference_is_shown_at_paper_scale_alone_and_an_unmeasured_cell_is_empty():
    table = table_of([("a", Cell(Measured.share(0.5, 100, STRONG), 48.0)), ("b", Cell(published=7.0))])
    (block,) = text_blocks(table)
    assert block.caption == f"cifar10, 100 images, {STRONG}"
    parts = [cells[0].parts for _, cells in block.rows]
    assert parts == [["50.00", "[40.4, 59.6]", "published 48.00 (+2.00)"], ["published 7.00"]]
    assert [row[f"PGD ({STRONG})"] for row in csv.DictReader(io.StringIO(spreadsheet(table)))] == ["50.0", ""]
    for render in (markdown, latex, spreadsheet):
        mark = "difference" if render is spreadsheet else "+2.00"
        assert mark in render(table)
        assert mark not in render(replace(table, scale="pocket"))
        assert "pocket" in render(replace(table, scale="pocket"))


def test_an_inconclusive_cell_says_so_in_every_format_and_has_no_number():
    table = table_of([("a", Cell(inconclusive=True))])
    assert all("inconclusive" in render(table) for render in (markdown, latex))
    (row,) = csv.DictReader(io.StringIO(spreadsheet(table)))
    assert (row["PGD"], row["PGD inconclusive"]) == ("", "True")


def test_threat_models_never_share_a_column():
    table = table_of(
        [(name, Cell(Measured(1.0, threat=at))) for name, at in zip("abc", (WEAK, STRONG, WEAK), strict=True)]
    )
    assert [[row.labels[1] for row in rows] for rows in table.blocks()] == [["a", "c"], ["b"]]
    rows = {row["run"]: row for row in csv.DictReader(io.StringIO(spreadsheet(table)))}
    assert [rows[name][f"PGD ({WEAK})"] for name in "abc"] == ["1.0", "", "1.0"]
    with pytest.raises(InputError, match="cannot be subtracted"):
        Measured.share(0.5, 10, WEAK).minus(Measured.share(0.5, 10, STRONG))


def test_a_difference_has_newcombe_s_interval():
    # The first worked example of Newcombe (1998), method 10.
    difference = Measured.share(56 / 70, 70).minus(Measured.share(48 / 80, 80))
    assert (difference.value, *difference.interval) == pytest.approx((20, 5.24, 33.39), abs=0.005)


def test_names_stay_text_in_markdown_spreadsheets_and_the_terminal(capsys):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown(NAMED))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    assert set(NAMES) <= {children[0].content for children in inline}

    stored = [row["run"] for row in csv.DictReader(io.StringIO(spreadsheet(NAMED)))]
    assert stored == [f"'{name}" if name in ("=1+1", "@SUM(1)", "-2") else name for name in NAMES]
    print_table(NAMED)
    printed = capsys.readouterr().out
    assert all(name in printed for name in NAMES)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_with_names_as_text(tmp_path):
    long = table_of([(f"row {number}", Cell(published=1.0)) for number in range(96)])
    (tmp_path / "all.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\showoutput\begin{document}"
        f"\n{latex(NAMED)}{latex(long)}\\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "all"], cwd=tmp_path, check=True)
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert "too large" not in log
    assert "Overfull" not in log
    # The log lists each character that was set, after its font.
    typeset = "".join(line.split()[1] for line in log.splitlines() if line.lstrip(".").startswith(("\\OT1/", "\\OML/")))
    assert all(text in typeset for text in ("<script>", "=1+1", "ab%", "[red]x[/red]", "input", "row95"))


def test_a_table_is_read_back_and_a_newer_or_damaged_one_is_refused(tmp_path):
    table = replace(NAMED, charts=[Chart("$x^", "bars", "", "", {"_a $": [("b", 1.0)]})])
    write_table(tmp_path, table)
    path = tmp_path / "t.table.json"
    assert read_table(path) == table
    for text, message in ((path.read_text().replace('"format":1', '"format":2'), "format 2"), ("[", "damaged")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_table(path)


@pytest.mark.filterwarnings("error")
def test_a_chart_takes_names_that_its_font_lacks(tmp_path):
    pictures = []
    for name in "猫狗":
        write_table(tmp_path, replace(NAMED, charts=[Chart(name, "bars", name, name, {name: [(name, 1.0)]})]))
        pictures.append((tmp_path / "t.png").read_bytes())
    assert pictures[0] != pictures[1]
