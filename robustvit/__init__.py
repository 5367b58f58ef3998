"""Train vision transformers to resist adversarial attacks, and measure honestly whether they do."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `robustvit --help` does not wait for torch.
_HOMES = {
    **dict.fromkeys(["L1", "L2", "Linf", "Patch", "Union"], "robustvit.threats"),
    "InputError": "robustvit.errors",
    "add_reit": "robustvit.models.reit",
    "certify": "robustvit.evaluation.api",
    "evaluate": "robustvit.evaluation.api",
    "fit": "robustvit.training.api",
    "load": "robustvit.models.loading",
    "probe": "robustvit.models.probes",
    "wrap": "robustvit.models.own",
    "zero_shot": "robustvit.models.encoders",
}
__all__ = ["L1", "L2", "InputError", "Linf", "Patch", "Union"]
__all__ += ["add_reit", "certify", "evaluate", "fit", "load", "probe", "wrap", "zero_shot"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'robustvit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
