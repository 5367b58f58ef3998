"""The machine that a benchmark ran on."""

import platform
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from robustvit.evaluation.job import library_versions


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe() -> dict[str, Any]:
    versions = {"python": platform.python_version(), **library_versions()}
    for name in ("lightning", "nvidia-dali-cuda120"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {
        "hardware": {
            "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
            "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
            "threads": torch.get_num_threads(),
        },
        "versions": versions,
    }


def matrix_product_peak(bf16: bool) -> float:
    """FLOP/s in a large product of random matrices."""
    device, dtype = default_device(), torch.bfloat16 if bf16 else torch.float32
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    seconds = []
    # Enough tries to catch a shared machine at a quiet moment.
    for _ in range(100):
        started = time.perf_counter()
        # Reading a value waits for the device.
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
