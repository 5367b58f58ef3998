"""`robustvit report`: one page about a folder of results."""

from pathlib import Path

from robustvit.config.flags import call_with_flags
from robustvit.text import printable


def run(argv: list[str]) -> None:
    call_with_flags(report, argv, "report")


def report(folder: str, /, *, own_images: bool = False) -> None:
    """Write FOLDER/report.html, one page about all the runs, evaluations and tables in FOLDER.

    Args:
        folder: A run, an evaluation, or a folder with any number of them.
        own_images: Also show attacked examples of your own images. Whoever gets the page then sees them.
    """
    from robustvit.reporting.page import write_page

    print(printable(str(write_page(Path(folder).expanduser(), own_images))))
