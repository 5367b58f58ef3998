"""Having glibc reuse what a pass frees. By default it hands that back, and then faults each page in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_DEFAULT_MMAP_MAX = 65536
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """From now on, for blocks of up to 32 MiB, the most that glibc allows."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**25)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """For blocks of any size, which a batch of photos needs. What is free at the end goes back to the system."""
    if device.type != "cpu" or not _GLIBC:
        yield
        return
    keep_freed_memory()
    _GLIBC.mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        _GLIBC.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        _GLIBC.malloc_trim(0)
