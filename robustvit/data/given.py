"""Data that is given from Python: a Dataset or DataLoader of (image, label), or a pair of tensors or arrays."""

from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from robustvit.data.catalogue import Splits, TestSet, held_out, open_validation
from robustvit.data.holdout import topped_up
from robustvit.data.python_data import PythonImages, python_images
from robustvit.data.python_sources import TensorSource
from robustvit.data.spec import GIVEN, DataSpec
from robustvit.errors import InputError


def open_given(data: Any, validation: Any, spec: DataSpec) -> Splits:
    """Training and validation images, and no test images. `class_names` is empty unless the data has its own.

    Args:
        validation: As `data`, or a path. With None, some of `data` is held out.
    """
    if spec.backend == "dali":
        raise InputError("data.backend dali cannot read data that is given from Python: leave it out")
    if spec.extra is not None:
        raise InputError("data.extra is not for data that is given from Python: join the sets with a ConcatDataset")
    images, names = python_images(data, spec)
    apart = None if validation is None else open_validation(validation, spec, names, images.shape())
    if apart is None:
        # A sampler or Subset may repeat an image, which must not land on both sides.
        _, firsts = np.unique(images.rows, return_index=True)
        _, apart = held_out(images.subset(np.sort(firsts)), None, spec, "the data")
        images = images.subset(np.flatnonzero(~np.isin(images.ids, apart.ids)))
    train, apart = held_out(images, apart, spec, "the data")
    shape = images.shape()
    note = (
        f"Images given from Python: {len(train):,} training and {len(apart):,} validation images of shape {shape}"
        f"{f' and {len(names):,} classes' if names else ''}"
    )
    train = topped_up(train, spec.balance, names)
    return Splits(names, max(images.source.shape[1:]), max(shape[1:]), train, apart, None, note, True)


def given_test_set(data: Any, labels: Any = None) -> TestSet:
    """Images to evaluate on, each read when it is asked for. With `labels`, `data` is a tensor or array of images."""
    if labels is None:
        images, names = python_images(data, DataSpec(GIVEN))
    else:
        # Whatever the order of their axes: here the model is the judge of that.
        source = TensorSource(data, labels)
        images, names = PythonImages.of(source, np.arange(len(source.labels))), ()
    return TestSet(images, names, max(images.shape()[1:]))


def loader_batch_size(data: Any) -> int | None:
    """None for anything but a DataLoader."""
    return getattr(data.batch_sampler, "batch_size", None) if isinstance(data, DataLoader) else None
