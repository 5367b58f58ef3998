"""The types of the flags of `reproduce` and `prepare`. Nothing slow is imported here, so that --help is quick."""

from dataclasses import dataclass
from typing import Literal

ScaleName = Literal["paper", "pocket", "smoke"]


@dataclass(frozen=True)
class TableData:
    """The images.

    Args:
        name: Only the rows of these data sets, between commas.
        root: The folder that holds the data sets. Without it, those that can be are downloaded.
    """

    name: str | None = None
    root: str | None = None
