import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from robustvit.results.report import summarise, wilson_interval
from robustvit.results.rows import Part, Row
from robustvit.results.store import claimed, read_report, read_rows
from robustvit.specs.errors import InputError
from robustvit.threats import named_threat

PARTS = [
    Part([Row("a", 0, 1.0, 0.5, 0, 0.03, "first", {"first": [0.5]})], 10, ["odd"]),
    Part([Row("=b", 1, 1.0, 0.0, 0, 0.03, "second", {"first": [1.0], "second": [0.0]})], 5, ["odd", "odder"]),
]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 500), st.integers(1, 500))
def test_the_interval_is_scipys(right, wrong):
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert wilson_interval(right / (right + wrong), right + wrong) == pytest.approx(tuple(expected), abs=1e-12)


def test_a_stage_that_one_chunk_skipped_counts_that_chunk_as_it_ended():
    report = summarise(PARTS, "adaptive", 1, named_threat(), 0)
    assert report.attacks == {"first": 0.75, "second": 0.25}
    assert (report.robust_accuracy, report.every_draw_accuracy) == (0.25, 0)
    assert (report.passes, report.warnings) == (15, ["odd", "odder"])


def test_results_read_back_and_a_newer_or_damaged_file_is_refused(tmp_path):
    report = summarise(PARTS, "adaptive", 1, named_threat(), 0)
    with claimed(tmp_path, {}) as store:
        for number, part in enumerate(PARTS):
            store.save_part(number, part)
        store.finish(report)
    assert read_report(tmp_path) == report
    assert list(read_rows(tmp_path)) == PARTS[0].rows + PARTS[1].rows

    for text, cause in [(json.dumps({"format": 2}), "upgrade"), ('{"format": 1}', "damaged"), ("[", "damaged")]:
        (tmp_path / "report.json").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_report(tmp_path)
