"""Switching off every faster, rougher kind of arithmetic for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Deterministic fp32 kernels on `device`, with no autocast, TF32 or bf16 in their place."""
    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    switches = {"deterministic": True, "benchmark": False} if device.type == "cuda" else {}
    with torch.autocast(device.type, enabled=False), ExitStack() as undo:
        for operation in operations:
            undo.callback(_restore_precision, operation, operation.fp32_precision)
        for operation in (backends.cudnn.conv, backends.cudnn.rnn):
            # cuDNN's default is TF32, which "none" would not bring back.
            if device.type == "cuda" and operation.fp32_precision == "tf32":
                undo.callback(setattr, operation, "fp32_precision", "tf32")
                operations.append(operation)
                switches["allow_tf32"] = False
        # torch refuses to read its older switches once they disagree with `fp32_precision`. So those that can be read
        # are kept in step, for code that reads them, and the others are left alone.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for name, value in switches.items():
            with suppress(RuntimeError):
                undo.callback(setattr, backends.cudnn, name, getattr(backends.cudnn, name))
                setattr(backends.cudnn, name, value)
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield


def _restore_precision(operation: Any, precision: str) -> None:
    """What was inherited from a wider setting is inherited again."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
