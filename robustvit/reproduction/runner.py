"""Running jobs. Any number of processes can work on one folder: each takes the jobs that no other has locked."""

import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from robustvit.durations import OutOfTime, require_time
from robustvit.errors import FormatError, InputError, first_line
from robustvit.reproduction.identity import Inputs
from robustvit.reproduction.jobs import Job, fingerprint, unfinished, with_dependencies
from robustvit.reproduction.records import record_machine

log = logging.getLogger(__name__)
POLLING_SECONDS = 1.0
# The cause of each job's failure, by its folder.
Failures = dict[Path, str]


def run_jobs(jobs: Sequence[Job], folder: Path) -> Failures:
    """Finish the jobs, and whatever they need. One's failure does not stop the rest.

    Within a `time_limit`, it returns when the time is spent, and the job under way can be resumed.
    """
    inputs = Inputs(with_dependencies(jobs))
    started = [job for job in with_dependencies(jobs) if job.folder.exists()]
    for job in started:
        inputs.require_same(job)
    for job in started:
        inputs.record(job)
    log.info("%d of %d jobs are already done in %s", len(jobs) - len(unfinished(jobs)), len(jobs), folder)
    worker = _Worker(folder / ".locks", inputs)
    with suppress(OutOfTime):
        worker.finish_all(jobs)
    return worker.failures


def require_no_failures(failures: Failures) -> None:
    if failures:
        first, cause = next(iter(failures.items()))
        raise InputError(f"{len(failures)} of the jobs failed, and the same command tries them again. {first}: {cause}")


class _Worker:
    def __init__(self, locks: Path, inputs: Inputs) -> None:
        locks.mkdir(parents=True, exist_ok=True)
        self.locks, self.inputs = locks, inputs
        self.failures: Failures = {}

    def finish_all(self, jobs: Sequence[Job]) -> None:
        was_blocked = False
        while pending := [job for job in unfinished(jobs) if job.folder not in self.failures]:
            is_blocked = True
            for number, job in enumerate(pending, 1):
                # Another process has locked this job, or one that it needs.
                with suppress(Timeout):
                    self._finish(job, f"[{number}/{len(pending)}]")
                    is_blocked = False
            if is_blocked:
                if not was_blocked:
                    log.info("Waiting for another process, to go on with: %s", pending[0].title)
                require_time()
                time.sleep(POLLING_SECONDS)
            was_blocked = is_blocked

    def _finish(self, job: Job, position: str, is_needed: bool = False) -> None:
        with FileLock(self.locks / fingerprint(job.folder.parts[-2:]), timeout=0):
            if job.folder in self.failures or _is_finished(job, is_needed):
                return
            for training in job.needs:
                self._finish(training, position, is_needed=True)
                if training.folder in self.failures:
                    self.failures[job.folder] = f"it needs {training.folder}, which failed"
                    return
            require_time()
            log.info("%s %s", position, job.title)
            try:
                job.folder.mkdir(parents=True, exist_ok=True)
                self.inputs.record(job)
                job.run()
                record_machine(job.folder)
                job.read_figures()
            except Exception as error:  # Out of memory, a diverged run, a full disk: the other rows may still work.
                cause = f"{type(error).__name__}: {first_line(error)}".removeprefix("InputError: ")
                self.failures[job.folder] = cause
                log.warning("Failed to %s: %s", job.title, cause)


def _is_finished(job: Job, is_needed: bool) -> bool:
    """A damaged job is set aside, to start afresh. A finished training's checkpoint matters only if it is needed."""
    try:
        finished = job.read_figures() is not None
        if is_needed or not finished:
            job.check_files()
    except FormatError:
        raise
    except InputError as error:
        aside = Path(tempfile.mkdtemp(prefix=".damaged-", dir=job.folder.parent))
        job.folder.rename(aside / job.folder.name)
        log.warning("%s. It is done again, and what was there is now in %s", error, aside)
        return False
    return finished
