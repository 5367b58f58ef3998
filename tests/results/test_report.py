import json
import shutil
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from robustvit.errors import InputError
from robustvit.results.report import wilson_interval
from robustvit.results.rows import Part, Row
from robustvit.results.store import Store, read_report, read_rows
from robustvit.results.summary import summarise
from robustvit.threats import named_threat
from tests.reporting import stored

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
    report.source = stored.source("best.ckpt", "w")
    with Store(tmp_path).claimed({}) as store:
        for number, part in enumerate(PARTS):
            store.save_part(number, part)
        store.finish(report)
    assert read_report(tmp_path) == report
    assert list(read_rows(tmp_path)) == PARTS[0].rows + PARTS[1].rows

    for text, cause in [(json.dumps({"format": 4}), "upgrade"), ('{"format": 1}', "damaged"), ("[", "damaged")]:
        (tmp_path / "report.json").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_report(tmp_path)


def test_two_classes_of_one_name_keep_their_own_figures():
    report = summarise(PARTS, "adaptive", 1, named_threat(), 0, ["crane", "crane"])
    assert {name: each["broken_into"] for name, each in report.per_class.items()} == {
        "crane (0)": {},
        "crane (1)": {"crane (0)": 1},
    }


def test_a_released_report_gains_its_classes_and_its_command(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "releases/aa533b8/runs/digits/finished", tmp_path / "old")
    lines = (folder / "images.jsonl").read_text().splitlines(keepends=True)
    report, rows = read_report(folder), [json.loads(line) for line in lines]
    samples, kept = Counter(row["label"] for row in rows), Counter(row["label"] for row in rows if row["robust"])
    assert {label: each["robust_accuracy"] for label, each in report.per_class.items()} == {
        label: kept[label] / count for label, count in samples.items()
    }
    assert report.majority_accuracy == 0.1
    assert report.command == (
        "robustvit evaluate --checkpoint=runs/digits/best.ckpt --suite=own --data.name=digits --threat.norm=linf "
        "--threat.eps=4/255 '--curve=[8/255]' --attack_resolution=8 --samples=20 --batch_size=128 "
        "--sampling=balanced"
    )
    (folder / "images.jsonl").write_text("".join(lines[:5]))
    with pytest.raises(InputError, match="lost rows"):
        read_report(folder)


@pytest.mark.parametrize(("warnings", "opens"), [([], False), (["The model is random."], True)])
def test_robust_accuracy_is_above_clean_only_by_a_random_models_luck(tmp_path, warnings, opens):
    part = Part([Row("a", 0, 0.95, 1.0, 0, 0.03, "first", {"first": [1.0]})], 1, warnings)
    report = summarise([part], "adaptive", 1, named_threat(), 0)
    report.source = stored.source("best.ckpt", "w")
    with Store(tmp_path).claimed({}) as store:
        store.save_part(0, part)
        store.finish(report)
    with nullcontext() if opens else pytest.raises(InputError, match="above its clean accuracy"):
        assert read_report(tmp_path) == report
