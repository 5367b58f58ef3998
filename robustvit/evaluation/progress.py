"""A job's progress. An attack's length is not known ahead, so there is no bar, only a line."""

import sys
from typing import Any

from torch import Tensor
from tqdm import tqdm

from robustvit.durations import time_left


class Progress(tqdm):
    """Counts passes, and shows the running stage. Once a chunk is done, it also shows the time left."""

    def __init__(self, **options: Any) -> None:
        self._stage, self._started, self._images_per_second = "", 0.0, 0.0
        self._first: int | None = None
        self._total = 0
        # A log gets the line only now and then.
        seconds = 1 if sys.stderr.isatty() else 60
        usual = {"unit": " passes", "unit_scale": True, "leave": False, "delay": seconds, "mininterval": seconds}
        super().__init__(
            **usual
            | {"miniters": 1, "position": 0, "bar_format": "{desc}{postfix}, {n_fmt}{unit} in {elapsed}"}
            | options
        )

    def chunk(self, done: int, images: int, total: int) -> None:
        """Begin the next chunk. Those that an earlier call finished count as done, but say nothing of the pace."""
        now = super().format_dict["elapsed"]
        if self._first is None:
            self._first, self._started = done, now
        elif now > self._started:
            self._images_per_second = (done - self._first) / (now - self._started)
        self._stage, self._total = "", total - self._first
        self.set_description_str(f"Images {done + 1:,} to {done + images:,} of {total:,}", False)

    def stage(self, name: str, standing: Tensor | None = None) -> None:
        """`standing` marks the images that are not yet broken."""
        self._stage = name if standing is None else f"{name} on {int(standing.sum()):,}"

    @property
    def format_dict(self) -> Any:
        shown = super().format_dict
        seconds = shown["elapsed"] - self._started
        words = self._stage, time_left(seconds * self._images_per_second, self._total, seconds)
        return shown | {"prefix": shown["prefix"] or "Examining the model", "postfix": ", ".join(filter(None, words))}
