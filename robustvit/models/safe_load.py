"""Reading what a training script saved, without running any of its code."""

import warnings
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from robustvit.errors import InputError

# These rebuild NumPy's numbers and arrays, under the names of its versions 1 and 2. Arrays of objects stay out.
_NUMPY: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLqQefdU")]
_NUMPY += [
    (rebuild, f"numpy.{package}.multiarray.{rebuild.__name__}")
    for rebuild in list[Any]([np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]])
    for package in ("core", "_core")
]


class _Placeholder(Namespace):
    """Is unpickled in place of any other class or function, such as a Path or a config. It only keeps attributes."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def safe_load(path: Path) -> Any:
    """Tensors, arrays and plain data. Any other object comes back as a Namespace of its attributes."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with warnings.catch_warnings(action="ignore"), safe_globals([Namespace, *_NUMPY]):
            # torch cannot list the names in a file from before its version 1.6.
            untrusted = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
            with safe_globals([(_Placeholder, name) for name in untrusted]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail anywhere in pickle, zip or safetensors.
        raise InputError(
            f"{path} is damaged, or needs its own code to be read: give a file of the model's state_dict(), "
            "or load it in a function and give that as --model.factory"
        ) from error
