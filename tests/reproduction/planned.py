"""The shipped tables' jobs, planned once for all tests, and run no more often than a test needs."""

import shutil
from functools import cache
from pathlib import Path

from robustvit.reproduction.evaluation_job import Evaluation
from robustvit.reproduction.plan import Planner
from robustvit.reproduction.table_files import read_table_file


@cache
def plan(name, scale="paper", root=None, out=Path("out")):
    return Planner(read_table_file(name), scale, out, root).rows()


def evaluate_each_kind_once(monkeypatch):
    """Each suite runs for real with each of its options, with and without ReiT, and so does each data set.

    At smoke scale the other evaluations differ only in their weights, and get a copy of the first of their kind.
    """
    run, first, datasets = Evaluation.run, {}, set()

    def run_or_copy(job):
        kind = job.folder.name, "reit" in job.after.settings
        if kind in first and job.datasets in datasets:
            shutil.copytree(first[kind], job.folder, dirs_exist_ok=True)
        else:
            run(job)
            first[kind] = job.folder
            datasets.add(job.datasets)

    monkeypatch.setattr(Evaluation, "run", run_or_copy)
