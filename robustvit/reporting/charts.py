"""Drawing charts."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

from robustvit.reporting.tables import Chart
from robustvit.results.fonts import drawable, fonts_for
from robustvit.results.pictures import new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Style(NamedTuple):
    """`marker` is matplotlib's name for `symbol`."""

    colour: str
    marker: str
    symbol: str


# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLES = [Style(colour, *shape) for shape in zip("os^D", "●■▲◆", strict=True) for colour in _COLOURS]
_RC_PARAMS = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
MOST_SERIES = len(_STYLES)
# In inches: the width of a phone, on which the text then has its true size.
_PANEL = (3.6, 2.7)


def choose_styles(figures: Iterable[Sequence[Chart]]) -> dict[str, Style]:
    """One style for each series in all the figures, and as unlike those that it shares a legend with as can be."""
    legends = defaultdict(list)
    for charts in figures:
        names = _series(charts)
        for name in names:
            legends[name].append(names)
    styles: dict[str, Style] = {}
    uses = Counter[Style]()
    for name, shared in legends.items():
        taken = Counter(styles[other] for names in shared for other in names if other in styles)
        colours = Counter(style.colour for style in taken.elements())
        styles[name] = min(_STYLES, key=lambda style: (taken[style], colours[style.colour], uses[style]))
        uses[styles[name]] += 1
    return styles


def chart_svg(chart: Chart, styles: dict[str, Style]) -> bytes:
    """With no title or legend, which a page sets as text that wraps."""
    with _styled([chart]):
        figure = new_figure(*_PANEL)
        _draw(figure.add_subplot(), chart, styles, room=36)
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return picture.getvalue()


def chart_png(charts: Sequence[Chart], title: str = "") -> bytes:
    """The charts side by side, over one legend. A series looks the same in each."""
    across = 3 if len(charts) == 3 else min(2, len(charts))
    down = ceil(len(charts) / across)
    styles = dict(zip(_series(charts), cycle(_STYLES)))
    names = [name if len(name) < 50 else f"{name[:23]}…{name[-24:]}" for name in map(drawable, styles)][:MOST_SERIES]
    width = 6.5 if across == 1 else 11
    in_line = max(1, int(width / (0.7 + 0.07 * max(map(len, names)))))
    with _styled(charts, title):
        figure = new_figure(width, 3.4 * down + 0.2 * ceil(len(names) / in_line))
        if title:
            figure.suptitle(drawable(title))
        handles: dict[str, Any] = dict.fromkeys(styles)
        for position, chart in enumerate(charts, 1):
            axes = figure.add_subplot(down, across, position, title=drawable(chart.title))
            handles |= _draw(axes, chart, styles, room=55)
        shown = [*handles.values()][:MOST_SERIES]
        figure.legend(shown, names, loc="outside lower center", ncols=in_line, frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return picture.getvalue()


def _series(charts: Sequence[Chart]) -> list[str]:
    return list(dict.fromkeys(name for chart in charts for name in chart.series))


def _styled(charts: Sequence[Chart], title: str = "") -> AbstractContextManager[None]:
    import matplotlib  # Slow to import.

    words = [title, *_series(charts)]
    for chart in charts:
        words += [chart.title, chart.x_label, chart.y_label]
        words += [x for points in chart.series.values() for x, _ in points if isinstance(x, str)]
    style: Any = _RC_PARAMS | {"font.family": fonts_for("".join(words)), "svg.fonttype": "none"}
    return matplotlib.rc_context(style)


def _draw(axes: "Axes", chart: Chart, styles: dict[str, Style], room: int) -> dict[str, Any]:
    """Returns what stands for each series in a legend. `room` is how many letters fit along the x axis."""
    places = list(dict.fromkeys(x for points in chart.series.values() for x, _ in points))
    handles: dict[str, Any] = {}
    for number, (name, points) in enumerate(chart.series.items()):
        xs, ys = map(list, zip(*points, strict=True))
        colour, marker, _ = styles[name]
        if chart.kind == "bars":
            width = 0.8 / len(chart.series)
            xs = [places.index(x) - 0.4 + width * (number + 0.5) for x in xs]
            handles[name] = axes.bar(xs, ys, width, color=colour)[0]
        else:
            line, size = ("-", 3.5) if chart.kind == "lines" else ("", 6.5)
            (handles[name],) = axes.plot(
                xs, ys, markersize=size, linestyle=line, color=colour, marker=marker, clip_on=False
            )
        if name in chart.intervals:
            lows, highs = zip(*chart.intervals[name], strict=True)
            axes.vlines(xs, lows, highs, color="black" if chart.kind == "bars" else colour, alpha=0.4)
    if chart.kind == "bars":
        names = [drawable(str(place)) for place in places]
        tilt, side = (45, "right") if len(names) * max(map(len, names)) > room else (0, "center")
        axes.set_xticks(range(len(places)), names, rotation=tilt, ha=side, rotation_mode="anchor")
    elif chart.kind == "lines" and all(float(place).is_integer() for place in places):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    ys = [y for points in chart.series.values() for _, y in points]
    if "%" in chart.y_label:
        axes.set_ylim(_within_percent(axes.get_ylim(), ys))
    if "%" in chart.x_label:
        axes.set_xlim(_within_percent(axes.get_xlim(), [float(place) for place in places]))
    axes.set(xlabel=drawable(chart.x_label), ylabel=drawable(chart.y_label), axisbelow=True)
    axes.grid(axis="y" if chart.kind == "bars" else "both", alpha=0.25)
    return handles


def _within_percent(limits: tuple[float, float], values: list[float]) -> tuple[float, float]:
    """An axis has no room for what cannot be. Only a difference is negative, and only an mCE is above 100."""
    low, high = limits
    return max(low, 0) if min(values) >= 0 else low, min(high, 100) if max(values) <= 100 else high
