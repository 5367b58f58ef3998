import io

import pytest

import robustvit
from robustvit.evaluation.progress import Progress


def test_progress_names_each_stage_as_it_runs(digits, short_suite, monkeypatch):
    shown = io.StringIO()
    monkeypatch.setattr("robustvit.evaluation.job.Progress", lambda: Progress(file=shown, delay=0, mininterval=0))
    robustvit.evaluate(digits[0], digits[1][:10], digits[2][:10], suite=short_suite)
    assert all(f"Images 1 to 10 of 10, {stage}" in shown.getvalue() for stage in ("targeted", "checks"))
    assert "left" not in shown.getvalue()


@pytest.mark.parametrize("resumed", [0, 500])
def test_the_time_left_comes_from_finished_chunks_and_counts_down(monkeypatch, resumed):
    clock = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])

    def line_at(minutes):
        clock[0] = 60 * minutes
        return str(progress)

    with Progress(file=io.StringIO()) as progress:
        progress.chunk(resumed, 10, resumed + 30)
        assert "left" not in line_at(10)
        progress.chunk(resumed + 10, 10, resumed + 30)
        assert "about 20 min left" in line_at(10)
        assert "about 15 min left" in line_at(15)
        assert "left" not in line_at(31)
