"""Having glibc reuse what a pass frees. By default it hands that back, and then faults each page in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_REUSING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
# glibc raises both thresholds as a program runs, but stops once either is set. These are the values that it ends at.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_open_contexts = 0


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """For work on a CPU. When the last such context ends, what is free goes back to the system."""
    global _open_contexts
    if device.type != "cpu" or not _GLIBC:
        yield
        return
    _open_contexts += 1
    for setting in _REUSING.items():
        _GLIBC.mallopt(*setting)
    try:
        yield
    finally:
        _open_contexts -= 1
        if not _open_contexts:
            for setting in _USUAL.items():
                _GLIBC.mallopt(*setting)
            _GLIBC.malloc_trim(0)
