"""What the terminal shows of a report, a certificate and a table."""

import re
import subprocess
import sys

import pytest

from robustvit.reporting.figures import by_key
from robustvit.reporting.tables import Cell, Measured, Table, TableRow
from robustvit.reporting.terminal import print_certificate, print_report, print_table
from robustvit.results.certificate import Certificate
from robustvit.results.rows import Part, Row
from robustvit.results.summary import summarise
from robustvit.threats import Linf

HOSTILE, ESCAPED = "a\nb\t\x1b[2J", r"a\nb\t\x1b[2J"
WHY = "No gradient could be found. Evaluate the model's source."


def report_of(attack=0.75, inconclusive=(), names=("cat", "dog")):
    """Of 8 images that are all right when clean, 6 stand."""
    rows = [
        Row(str(at), at % 2, 1.0, float(at < 6), 0, 0.0, None, {"PGD-10": [attack]}, curve={"2/255": 0.875})
        for at in range(8)
    ]
    return summarise([Part(rows, 1, [], list(inconclusive))], "quick", 1, Linf(8 / 255), 0, names)


def printed(capsys, show, result):
    show(result)
    return capsys.readouterr().out


def test_an_inconclusive_report_has_no_figure_under_attack_and_says_what_was_tried(capsys):
    assert re.search(r"Robust accuracy +75.00%", printed(capsys, print_report, report_of()))
    report = report_of(inconclusive=[WHY])
    text = printed(capsys, print_report, report)
    assert set(re.findall(r"[\d.]+%  ", text)) == {"100.00%  ", "50.00%  "}
    assert re.search(r"Robust accuracy +inconclusive.*\nTried +PGD-10", text)
    assert text.endswith(f"Inconclusive: {WHY}\n")
    assert by_key(report).keys() == {"clean", "majority", "PGD-10", "PGD-10 deviation"}


@pytest.mark.parametrize("kind", ["report", "certificate"])
def test_the_sample_and_what_was_assumed_or_left_out_are_told(capsys, kind):
    certificate = Certificate(0.25, 100, 0.001, 0, 8, 0.4, 1.0, 0.0, 0.2, {0.0: 1.0}, {}, 1, [])
    show, result = (print_report, report_of()) if kind == "report" else (print_certificate, certificate)
    result.sampling, result.left_out, result.assumptions = "balanced", 1200, [f"The classes are {HOSTILE}."]
    text = printed(capsys, show, result)
    told = ["8 images, balanced sample", "1,200 of the images were left out", f"Assumed: The classes are {ESCAPED}."]
    assert [words for words in told if words not in text] == []


def test_a_robust_accuracy_above_that_of_an_attack_is_explained(capsys):
    assert "by chance" not in printed(capsys, print_report, report_of(attack=0.75))
    assert "above the figure of PGD-10 by chance" in printed(capsys, print_report, report_of(attack=0.7))


def test_no_name_can_break_a_line_or_command_the_terminal(capsys):
    row = TableRow((HOSTILE, HOSTILE), {HOSTILE: Cell(Measured(1.0))})
    table = Table("t", HOSTILE, None, ("data", HOSTILE), {HOSTILE: "percent"}, [row], [HOSTILE])
    text = printed(capsys, print_table, table)
    assert text.count(ESCAPED) == 6
    text += printed(capsys, print_report, report_of(names=[HOSTILE, "dog"]))
    assert text.count(ESCAPED) == 8
    assert not set(text) & {"\x1b", "\t"}


@pytest.mark.slow
def test_nothing_imports_a_slow_library_before_it_needs_it():
    modules = "robustvit.reporting.page, robustvit.reporting.terminal, robustvit.results.comparison"
    code = f"import sys, {modules}; print(sorted(sys.modules.keys() & {{'matplotlib', 'scipy', 'torch'}}))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
