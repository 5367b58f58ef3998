"""The faster, rougher kinds of arithmetic: where bf16 is fast, and switching them all off for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# Intel's matrix units, the vector instructions of AMD's Zen 4 and later, and Arm's.
_NATIVE_BF16 = ("amx_bf16", "avx512_bf16", "bf16")


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is 4 to 40 times slower than fp32. It is so too where torch's kernels lack the instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = any(map(torch.cpu.get_capabilities().get, _NATIVE_BF16))
    return device.type == "cpu" and has_instructions and torch.backends.mkldnn.is_available()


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
