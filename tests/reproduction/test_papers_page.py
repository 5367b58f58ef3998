"""docs/papers.md maps the papers to code and commands, and every entry must lead somewhere."""

import ast
import re
import shlex

import pytest

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.evaluation.suites import read_suite
from robustvit.reproduction.sweep_files import read_sweep_file
from robustvit.reproduction.table_files import read_table_file, table_names

PAGE = (BUNDLE / "docs" / "papers.md").read_text(encoding="utf-8")


def defined_names(file):
    tree = ast.parse((BUNDLE / "robustvit" / file).read_bytes())
    return {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def test_each_file_that_it_names_defines_the_name_beside_it():
    mentions = re.findall(r"`([\w/]+\.py)`(?:: `(\w+)`)?", PAGE)
    assert len(mentions) > 15
    assert [(file, name) for file, name in mentions if name not in defined_names(file)] == []
    assert [
        file for file in re.findall(r"(?:configs|experiments)/[\w/.-]+", PAGE) if not (BUNDLE / file).exists()
    ] == []


@pytest.mark.parametrize("command", re.findall(r"`(fit [^`]+)`", PAGE))
def test_each_training_command_is_accepted(command, capsys):
    main([*shlex.split(command), "--print_config"])
    assert "objective:" in capsys.readouterr().out


def test_its_suites_and_sweeps_are_read():
    assert {read_suite(name).name for name in re.findall(r"--suite (\w+)", PAGE)} == {"quick", "corruptions", "shift"}
    assert [len(read_sweep_file(BUNDLE / file).trials()) for file in re.findall(r"`sweep (\S+)`", PAGE)] == [5, 4]


def test_each_table_stands_once_and_is_named_after_the_number_in_its_title():
    names = re.findall(r"`((?:reit|lightweight)-\w+)`", PAGE)
    assert sorted(names) == sorted(table_names(["reit", "lightweight"]))
    for name in names:
        paper, kind, number = re.match(r"(\w+), (Table|Figure) (\d+)", read_table_file(name).title).groups()
        assert name == f"{paper}-{kind}{number}".lower()
