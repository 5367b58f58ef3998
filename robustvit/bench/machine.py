"""The machine that a benchmark ran on."""

import platform
import time
from importlib.metadata import distributions
from typing import Any

import torch

from robustvit import __version__

_LIBRARIES = ("torch", "torchvision", "lightning", "timm", "torchattacks", "pyautoattack", "nvidia-dali-cuda120")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe() -> dict[str, Any]:
    installed = {package.name.replace("_", "-"): package.version for package in distributions()}
    versions = {name: installed[name] for name in _LIBRARIES if name in installed}
    return {
        "hardware": {
            "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
            "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
            "threads": torch.get_num_threads(),
        },
        "versions": {"robustvit": __version__, "python": platform.python_version(), **versions},
    }


def matrix_product_peak(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in a large product of random matrices."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    seconds = []
    for _ in range(12):
        started = time.perf_counter()
        # Reading a value waits for the device.
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
