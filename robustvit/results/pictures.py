"""Pictures: attacked examples, accuracy against eps, and what an eps looks like."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import east_asian_width

import numpy as np

from robustvit.files import atomic_path
from robustvit.results.fonts import drawable, fonts_for
from robustvit.results.report import Report, wilson_interval
from robustvit.threats.fraction import Fraction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
EXAMPLES, EXAMPLES_PICTURE, CURVE_PICTURE = "examples.npz", "examples.png", "curve.png"
CORRUPTIONS_PICTURE = "corruptions.png"


@dataclass(frozen=True)
class Examples:
    """A few images (N, H, W, C) in [0, 1], with class names. Maps are (N, H, W), or empty if there are none."""

    clean: np.ndarray
    adversarial: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    clean_attention: np.ndarray
    adversarial_attention: np.ndarray


def new_figure(width: float, height: float) -> "Figure":
    """Of this size in inches. matplotlib takes a second to import, so nothing imports it before it draws."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def save_examples(folder: Path, examples: Examples, title: str) -> None:
    with atomic_path(folder / EXAMPLES) as scratch:
        np.savez_compressed(scratch, format=FORMAT, **vars(examples))
    _draw_examples(folder / EXAMPLES_PICTURE, examples, title)


def _draw_examples(path: Path, examples: Examples, title: str) -> None:
    change = examples.adversarial - examples.clean
    largest = np.abs(change).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    rows = {"Clean": examples.clean, "Change, magnified": 0.5 + change / largest / 2, "Attacked": examples.adversarial}
    if change.shape[3] != 3:
        # Other channels than red, green and blue are shown as their mean, in grey.
        rows = {name: pictures.mean(3, keepdims=True).repeat(3, 3) for name, pictures in rows.items()}
    if examples.clean_attention.size:
        rows |= {"Attention, clean": examples.clean_attention, "Attention, attacked": examples.adversarial_attention}
    figure = new_figure(max(5, 0.4 + 1.4 * len(change)), 0.8 + 1.45 * len(rows))
    figure.suptitle(drawable(title), **_plain(title))
    grid = figure.subplots(len(rows), len(change), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for cells, (name, pictures) in zip(grid, rows.items(), strict=True):
        cells[0].set_ylabel(name, fontsize=9)
        for cell, picture in zip(cells, pictures, strict=True):
            cell.imshow(picture, cmap="magma", vmin=0, vmax=1)
    for top, attacked, label, prediction in zip(grid[0], grid[2], examples.labels, examples.predictions, strict=True):
        verdict, colour = ("still", "#1b7837") if label == prediction else ("now", "#b2182b")
        top.set_title(_cut(label, 18), fontsize=9, **_plain(label))
        attacked.set_title(f"{verdict} {_cut(prediction, 14)}", fontsize=9, color=colour, **_plain(prediction))
    _save(figure, path)


def save_curve(folder: Path, report: Report) -> None:
    assert report.threat is not None
    points = {0.0: report.clean_accuracy} | {Fraction(eps): accuracy for eps, accuracy in report.curve.items()}
    factor, unit = eps_axis(points)
    radii = [eps * factor for eps in points]
    low, high = zip(*(wilson_interval(accuracy, report.samples) for accuracy in points.values()), strict=True)

    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.plot(radii, list(points.values()), marker="o", clip_on=False)
    axes.fill_between(radii, low, high, alpha=0.2, label="95% interval")
    axes.set(xlabel=f"{report.threat.title} {unit}", ylabel="Robust accuracy", xlim=0, ylim=(0, 1))
    title = f"Suite {report.suite}, {report.samples:,} images at {report.threat.resolution} px"
    axes.set_title(drawable(title), **_plain(title))
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.grid(alpha=0.3)
    axes.legend()
    _save(figure, folder / CURVE_PICTURE)


def save_corruptions(folder: Path, report: Report, pictures: dict[str, np.ndarray]) -> None:
    """One image (H, W, C) as each of the report's sets has it, over the accuracy on that set. Five make a line."""
    clean, *corrupted, posed = pictures
    lines = [[clean, posed], *(corrupted[first : first + 5] for first in range(0, len(corrupted), 5))]
    figure = new_figure(10, 1.17 * len(lines) / 2 + 0.3)
    figure.suptitle(f"Generated corruptions at severities 1 to 5, and the accuracy on {report.samples:,} images")
    panels = np.asarray(figure.subfigures(len(lines) // 2, 2, wspace=0.04)).flat
    for panel, names in zip(panels, lines, strict=True):
        title = f"{clean}, and {posed}" if names[0] == clean else names[0].partition("/")[0]
        panel.suptitle(title.replace("_", " "), fontsize=9)
        cells = panel.subplots(1, 5, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for cell, name in zip(cells, names, strict=False):
            cell.imshow(pictures[name], cmap="gray", vmin=0, vmax=1)
            accuracy = 1 - report.sets[name]["error"]
            colour = "#b2182b" if report.has_lost(accuracy) else "black"
            cell.set_xlabel(f"{accuracy:.0%}", fontsize=9, color=colour, labelpad=1)
    _save(figure, folder / CORRUPTIONS_PICTURE)


def save_eps_picture(path: Path, columns: dict[str, np.ndarray], labels: list[str]) -> None:
    """A row for each label. Each column holds images (N, H, W, 3) in [0, 1]."""
    figure = new_figure(0.4 + 2 * len(columns), 0.7 + 2 * len(labels))
    figure.suptitle(f"At {next(iter(columns.values())).shape[1]} px, with changes of random sign")
    grid = figure.subplots(len(labels), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for cells, (name, pictures) in zip(grid.T, columns.items(), strict=True):
        cells[0].set_title(name, fontsize=10)
        for cell, picture in zip(cells, pictures, strict=True):
            cell.imshow(picture, interpolation="nearest")
    for cell, label in zip(grid[:, 0], labels, strict=True):
        cell.set_ylabel(_cut(label, 22), **_plain(label))
    _save(figure, path)


def eps_axis(radii: Iterable[float]) -> tuple[int, str]:
    """The factor and label of an axis that counts eps as the tables write it.

    >>> eps_axis([0, 2 / 255, 8 / 255]), eps_axis([0, 0.1, 0.2])
    ((255, 'eps, in 1/255'), (1, 'eps'))
    """
    return (255, "eps, in 1/255") if all("/" in str(Fraction(eps)) for eps in radii if eps) else (1, "eps")


def _cut(name: str, room: int) -> str:
    """As much as fits in the room of so many Latin letters."""
    text = drawable(name)
    widths = accumulate(2 if east_asian_width(each) in "WF" else 1 for each in text)
    return text[: sum(width <= room for width in widths)]


def _plain(text: str) -> dict[str, Any]:
    return {"fontfamily": fonts_for(text), "parse_math": False}


def _save(figure: "Figure", path: Path) -> None:
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)
    figure.clear()
