"""Drawing charts."""

import io
import warnings
from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustvit.reporting.tables import Chart

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_LOOKS = [{"color": colour, "marker": marker} for marker in "os^D" for colour in _COLOURS]
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
MOST_SERIES = len(_LOOKS)


def chart_png(charts: Sequence[Chart], title: str = "") -> bytes:
    """The charts side by side, over one legend. A series looks the same in each."""
    across = 3 if len(charts) == 3 else min(2, len(charts))
    down = ceil(len(charts) / across)
    looks = dict(zip(dict.fromkeys(name for chart in charts for name in chart.series), cycle(_LOOKS)))
    names = [name if len(name) < 50 else f"{name[:23]}…{name[-24:]}" for name in looks][:MOST_SERIES]
    width = 6.5 if across == 1 else 11
    in_line = max(1, int(width / (0.7 + 0.07 * max(map(len, names)))))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, 3.4 * down + 0.2 * ceil(len(names) / in_line)), layout="constrained")
        if title:
            figure.suptitle(title)
        handles: dict[str, Any] = dict.fromkeys(looks)
        for position, chart in enumerate(charts, 1):
            handles |= _draw(figure.add_subplot(down, across, position), chart, looks)
        shown = [*handles.values()][:MOST_SERIES]
        figure.legend(shown, names, loc="outside lower center", ncols=in_line, frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return picture.getvalue()


def _draw(axes: Axes, chart: Chart, looks: dict[str, Any]) -> dict[str, Any]:
    """Returns what stands for each series in a legend."""
    places = list(dict.fromkeys(x for points in chart.series.values() for x, _ in points))
    handles: dict[str, Any] = {}
    for number, (name, points) in enumerate(chart.series.items()):
        xs, ys = map(list, zip(*points, strict=True))
        if chart.kind == "bars":
            width = 0.8 / len(chart.series)
            xs = [places.index(x) - 0.4 + width * (number + 0.5) for x in xs]
            handles[name] = axes.bar(xs, ys, width, color=looks[name]["color"])[0]
        else:
            line, size = ("-", 3.5) if chart.kind == "lines" else ("", 6.5)
            (handles[name],) = axes.plot(xs, ys, markersize=size, linestyle=line, **looks[name])
        if name in chart.intervals:
            colour = "black" if chart.kind == "bars" else looks[name]["color"]
            axes.vlines(xs, *zip(*chart.intervals[name], strict=True), color=colour, alpha=0.4)
    if chart.kind == "bars":
        tilt, side = (45, "right") if sum(len(str(place)) for place in places) > 55 else (0, "center")
        axes.set_xticks(range(len(places)), list(map(str, places)), rotation=tilt, ha=side)
    elif chart.kind == "lines" and all(float(place).is_integer() for place in places):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label, axisbelow=True)
    axes.grid(axis="y" if chart.kind == "bars" else "both", alpha=0.25)
    return handles
