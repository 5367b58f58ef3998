"""Keeping a forked process, such as a DataLoader's worker, from collecting its parent's garbage.

A fork copies no threads. The finaliser of a DALI pipeline or an ONNX Runtime session waits for its own, for ever.
"""

import gc
import os
import threading
from functools import cache

_forking = threading.local()


@cache
def guard_forks() -> None:
    """From now on, the caller's forks included."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_pause_collector, after_in_parent=_resume_collector, after_in_child=_spare_inherited)


def _pause_collector() -> None:
    # Other libraries' hooks run in the child before ours, and could set it off.
    _forking.was_collecting = gc.isenabled()
    gc.disable()


def _resume_collector() -> None:
    if _forking.was_collecting:
        gc.enable()


def _spare_inherited() -> None:
    gc.freeze()
    _resume_collector()
