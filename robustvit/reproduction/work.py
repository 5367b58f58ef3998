"""Running jobs. Any number of processes can work on one folder: each takes the jobs that no other holds."""

import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from robustvit.durations import OutOfTime, require_time
from robustvit.errors import FormatError, InputError, first_line
from robustvit.reproduction.jobs import Figures, Job, fingerprint
from robustvit.reproduction.records import note_machine

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LOOKS = 1.0


class _Failed(Exception):
    """A job has failed, and that has been recorded."""


def sound_figures(job: Job) -> Figures | None:
    """The job's figures, or None if it is unfinished or damaged."""
    try:
        return job.figures()
    except FormatError:
        raise
    except InputError:
        return None


def work_through(jobs: Sequence[Job], folder: Path) -> dict[Path, str]:
    """Finish the jobs, and whatever they need. One's failure does not stop the rest. Returns the causes by folder.

    Within a `time_limit`, it returns when the time is spent, and the job under way can be resumed.
    """
    failures: dict[Path, str] = {}
    with suppress(OutOfTime):
        _work_through(jobs, folder, failures)
    return failures


def _work_through(jobs: Sequence[Job], folder: Path, failures: dict[Path, str]) -> None:
    locks, waiting = folder / ".locks", False
    locks.mkdir(parents=True, exist_ok=True)
    done = sum(sound_figures(job) is not None for job in jobs)
    log.info("%d of %d jobs are already done in %s", done, len(jobs), folder)
    while pending := [job for job in jobs if job.folder not in failures and sound_figures(job) is None]:
        held = 0
        for number, job in enumerate(pending, 1):
            try:
                _finish(job, locks, failures, f"[{number}/{len(pending)}]")
            except Timeout:
                held += 1
            except _Failed as failure:
                failures.setdefault(job.folder, f"it needs {failure}, which failed")
        if held == len(pending):
            if not waiting:
                log.info("Waiting for another process, to go on with: %s", pending[0].title)
            require_time()
            time.sleep(SECONDS_BETWEEN_LOOKS)
        waiting = held == len(pending)


def require_no_failures(failures: dict[Path, str]) -> None:
    if failures:
        first, cause = next(iter(failures.items()))
        raise InputError(f"{len(failures)} of the jobs failed, and the same command tries them again. {first}: {cause}")


def _finish(job: Job, locks: Path, failures: dict[Path, str], position: str, needed: bool = False) -> None:
    if job.folder in failures:
        raise _Failed(job.folder)
    with FileLock(locks / fingerprint(job.folder.parts[-2:]), timeout=0):
        if _is_finished(job, needed):
            return
        for training in job.needs:
            _finish(training, locks, failures, position, needed=True)
        require_time()
        log.info("%s %s", position, job.title)
        try:
            job.run()
            note_machine(job.folder)
            job.figures()
        except Exception as error:  # Out of memory, a diverged run, a full disk: the other rows may still work.
            failures[job.folder] = cause = f"{type(error).__name__}: {first_line(error)}".removeprefix("InputError: ")
            log.warning("Failed to %s: %s", job.title, cause)
            raise _Failed(job.folder) from error


def _is_finished(job: Job, needed: bool) -> bool:
    """A damaged job is set aside, to start afresh. A finished training's checkpoint matters only if it is `needed`."""
    try:
        finished = job.figures() is not None
        if needed or not finished:
            job.check_files()
    except FormatError:
        raise
    except InputError as error:
        aside = Path(tempfile.mkdtemp(prefix=".damaged-", dir=job.folder.parent))
        job.folder.rename(aside / job.folder.name)
        log.warning("%s. It is done again, and what was there is now in %s", error, aside)
        return False
    return finished
