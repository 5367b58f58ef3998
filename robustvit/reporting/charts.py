"""Drawing charts."""

import io
import warnings
from collections.abc import Sequence
from itertools import cycle
from math import ceil

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustvit.reporting.tables import Chart

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
MOST_IN_LEGEND = 14


def chart_png(charts: Sequence[Chart], title: str = "") -> bytes:
    """The charts side by side, two to a line."""
    across = min(2, len(charts))
    down = ceil(len(charts) / across)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((5.6 * across, 3.6 * down), layout="constrained")
        if title:
            figure.suptitle(title, wrap=True)
        for position, chart in enumerate(charts, 1):
            _draw(figure.add_subplot(down, across, position), chart)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return picture.getvalue()


def _draw(axes: Axes, chart: Chart) -> None:
    places = list(dict.fromkeys(x for points in chart.series.values() for x, _ in points))
    looks = cycle((colour, marker) for marker in "os^D" for colour in _COLOURS)
    handles = []
    for number, (points, (colour, marker)) in enumerate(zip(chart.series.values(), looks, strict=False)):
        xs, ys = zip(*points, strict=True)
        if chart.kind == "bars":
            width = 0.8 / len(chart.series)
            centres = [places.index(x) - 0.4 + width * (number + 0.5) for x in xs]
            handles.append(axes.bar(centres, ys, width, color=colour)[0])
        else:
            line, size = ("-", 3.5) if chart.kind == "lines" else ("", 7)
            handles += axes.plot(xs, ys, color=colour, marker=marker, markersize=size, linestyle=line)  # type: ignore[arg-type]
    if chart.kind == "bars":
        tilt = {"rotation": 45, "ha": "right"} if sum(len(str(place)) for place in places) > 45 else {}
        axes.set_xticks(range(len(places)), list(map(str, places)), **tilt)
    elif chart.kind == "lines" and all(float(place).is_integer() for place in places):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label, axisbelow=True)
    axes.grid(axis="y" if chart.kind == "bars" else "both", alpha=0.25)
    if len(handles) <= MOST_IN_LEGEND:
        names = [name if len(name) < 32 else f"{name[:14]}…{name[-16:]}" for name in chart.series]
        axes.legend(handles, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
