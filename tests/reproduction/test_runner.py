import threading
from dataclasses import dataclass, field

import pytest

from robustvit.errors import InputError
from robustvit.reporting.tables import Measured
from robustvit.reproduction import runner
from robustvit.reproduction.jobs import FINISHED, Job, Training
from robustvit.reproduction.runner import run_jobs
from tests import tiny


@dataclass(frozen=True, kw_only=True)
class Note(Job):
    """Records that it ran."""

    ran: list
    title: str = "note"
    action: object = field(default=lambda: None)

    def run(self):
        self.ran.append(self.folder.name)
        self.action()
        self._store(value=1)

    def read_figures(self):
        return self._stored("value") and {"value": Measured(1)}


def test_one_failure_stops_only_what_needs_it(tmp_path):
    ran = []
    bad = Note(folder=tmp_path / "bad", ran=ran, action=lambda: 1 / 0)
    jobs = [Note(folder=tmp_path / name, ran=ran, after=bad) for name in "ab"] + [Note(folder=tmp_path / "c", ran=ran)]
    failures = run_jobs(jobs, tmp_path)
    assert ran == ["bad", "c"]
    assert failures[bad.folder] == "ZeroDivisionError: division by zero"
    assert {folder.name for folder in failures} == {"bad", "a", "b"}


def test_workers_share_the_jobs_and_wait_for_what_they_need(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "POLLING_SECONDS", 0.01)
    ran, other_has_run = [], threading.Event()
    # Whoever takes this job is held in it until the second worker has gone past it.
    slow = Note(folder=tmp_path / "slow", ran=ran, action=lambda: other_has_run.wait(30) or 1 / 0)
    jobs = [
        slow,
        Note(folder=tmp_path / "after", ran=ran, after=slow),
        Note(folder=tmp_path / "other", ran=ran, action=other_has_run.set),
    ]
    workers = [threading.Thread(target=run_jobs, args=(jobs, tmp_path)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert sorted(ran) == ["after", "other", "slow"]
    assert all(job.figures() for job in jobs)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    job = Note(folder=tmp_path / "job", ran=[])
    job.folder.mkdir()
    (job.folder / FINISHED).write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        run_jobs([job], tmp_path)
    assert (job.folder / FINISHED).read_text() == '{"format": 2}'


@pytest.mark.slow
def test_a_stopped_training_goes_on_and_a_lost_checkpoint_is_made_again_when_needed(tmp_path, monkeypatch):
    training = Training(folder=tmp_path / "run", title="train", settings=tiny.settings(objective="nat"))
    # What a kill after the first of the two epochs leaves.
    tiny.train(training.folder, objective="nat", trainer__max_epochs=1)
    first_epoch = tiny.metrics(training.folder, "train/loss")
    assert not run_jobs([training], tmp_path)
    losses = tiny.metrics(training.folder, "train/loss")
    assert (losses[:3], len(losses)) == (first_epoch, 6)

    (training.folder / "best.ckpt").write_bytes(b"half")
    assert not run_jobs([training], tmp_path)
    assert (training.folder / "best.ckpt").read_bytes() == b"half"
    assert not run_jobs([Note(folder=tmp_path / "after", ran=[], after=training)], tmp_path)
    assert tiny.weights(training.folder / "best.ckpt")
    assert [path.read_bytes() for path in tmp_path.glob(".damaged-*/run/best.ckpt")] == [b"half"]
