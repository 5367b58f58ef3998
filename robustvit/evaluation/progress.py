"""An evaluation's progress. An attack's length is not known ahead, so there is no bar, only a line."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor
from tqdm import tqdm

from robustvit.durations import spell_span


class Meter(tqdm):
    """Counts passes, and shows the running stage and the time left."""

    def __init__(self, **options: Any) -> None:
        self._stage, self._standing, self._start = "", 1.0, 0.0
        self._expected: Callable[[float], float] | None = None
        self._chunk = self._left = self._measured = 0
        self._first = 0.0
        # A log gets the line only now and then.
        seconds = 1 if sys.stderr.isatty() else 60
        usual = {"unit": " passes", "unit_scale": True, "leave": False, "delay": seconds, "mininterval": seconds}
        super().__init__(
            **usual | {"miniters": 1, "bar_format": "{desc}{postfix}, {n_fmt}{unit} in {elapsed}"} | options
        )

    def chunk(self, done: int, images: int, total: int, expected: Callable[[float], float]) -> None:
        """Begin the next chunk. `expected` gives its passes from the share of its images that still stand."""
        self._first = self._first if self._chunk else self.n
        self._measured += self._chunk
        self._chunk, self._left, self._start = images, total - done, self.n
        self._stage, self._standing, self._expected = "", 1.0, expected
        self.set_description_str(f"Images {done + 1:,} to {done + images:,} of {total:,}", False)

    def stage(self, name: str, standing: Tensor | None = None) -> None:
        """`standing` marks the images that are not yet broken."""
        self._stage = name
        if standing is not None:
            self._standing = standing.float().mean().item()

    def passes_left(self) -> float | None:
        """By the chunks that are done, or within the first by the suite's plan. None once that is overrun."""
        if self._expected is None:
            return None
        if self._measured:
            each = (self._start - self._first) / self._measured
        else:
            each = self._expected(self._standing) / self._chunk
        spent = self.n - self._start
        left = max(each * self._chunk - spent, 0) + max(each, spent / self._chunk) * (self._left - self._chunk)
        return left or None

    @property
    def format_dict(self) -> Any:
        shown, words = super().format_dict, [self._stage]
        if self._expected and self.n:
            left = self.passes_left()
            words.append(f"about {spell_span(left * shown['elapsed'] / self.n)} left" if left else "past its estimate")
        return shown | {"prefix": shown["prefix"] or "Examining the model", "postfix": ", ".join(filter(None, words))}
