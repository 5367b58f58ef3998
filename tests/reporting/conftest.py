import html
import re

import pytest

from robustvit.reporting.page import write_page


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """With no shipped results to read for each page."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("robustvit.reporting.survey.SHIPPED", tmp_path / "no results")


@pytest.fixture
def text_of(monkeypatch):
    """Gives the words of a folder's page, or of one of its sections. No chart is drawn."""
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")

    def text_of(folder, section=None, **options):
        page = write_page(folder, **options).read_text(encoding="utf-8").partition("<body>")[2]
        if section:
            page = page.partition(f'<section id="{section}">')[2].partition("</section>")[0]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())

    return text_of
