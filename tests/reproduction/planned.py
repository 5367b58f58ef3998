"""The shipped tables' jobs, planned once for all tests."""

from functools import cache
from pathlib import Path

from robustvit.reproduction.plan import Planner
from robustvit.reproduction.table_files import read_table_file


@cache
def plan(name, scale="paper", root=None, out=Path("out")):
    return Planner(read_table_file(name), scale, out, root).rows()
