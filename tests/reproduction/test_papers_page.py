import re

from robustvit.config.bundle import BUNDLE
from robustvit.reproduction.layouts import table_names

PAGE = (BUNDLE / "docs" / "papers.md").read_text(encoding="utf-8")


def test_the_code_that_it_names_exists():
    mentions = re.findall(r"`(\w+/\w+\.py)`(?:: `(\w+)`)?", PAGE)
    assert len(mentions) > 30
    for file, name in mentions:
        assert re.search(rf"(def|class) {name}", (BUNDLE / "robustvit" / file).read_text(encoding="utf-8")), file
    assert all((BUNDLE / file).exists() for file in re.findall(r"(?:configs|experiments)/[\w/.-]+", PAGE))


def test_it_has_a_command_for_each_table_and_no_other():
    assert set(re.findall(r"`reproduce (\S+)`", PAGE)) == set(table_names(["reit", "lightweight"]))
