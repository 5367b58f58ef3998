import numpy as np
import pytest
from matplotlib.figure import Figure

from robustvit.results.pictures import Examples, save_curve, save_examples
from robustvit.results.report import Report
from robustvit.threats import named_threat

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def drawn(monkeypatch):
    """The title, x label and x values of each panel that gets saved."""
    panels, save = [], Figure.savefig

    def watched(figure, *arguments, **options):
        panels.extend((axes.get_title(), axes.get_xlabel(), [*axes.lines]) for axes in figure.axes)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    return panels


@pytest.mark.usefixtures("drawn_examples")
def test_any_class_name_is_drawn_without_a_warning_and_stays_distinct(tmp_path, drawn, caplog):
    # Latin-1 bytes, a decomposed accent, a letter that only matplotlib's other fonts have, and no letter at all.
    names = np.array(["caf\udce9", "cafe\u0301\t$", "\U0001d49c", "\U0003fffd\x01", "猫", "狗"])
    images = np.zeros((len(names), 2, 2, 3))
    save_examples(tmp_path, Examples(images, images, names, names, np.empty(0), np.empty(0)), "Suite 快\udce9")
    titles = [title for title, *_ in drawn[: len(names)]]
    assert titles[:4] == ["café", "café $", "\U0001d49c", r"\U0003fffd\x01"]
    assert titles[4:] in (["猫", "狗"], [r"\u732b", r"\u72d7"])
    assert np.load(tmp_path / "examples.npz")["labels"].tolist() == names.tolist()
    assert not caplog.records


@pytest.mark.parametrize(("eps", "label", "x"), [("0.1", "L-inf eps", 0.1), ("8/255", "L-inf eps, in 1/255", 8)])
def test_the_curve_counts_eps_as_the_report_writes_it(tmp_path, drawn, eps, label, x):
    save_curve(
        tmp_path, Report("快", 1, named_threat("linf", eps, resolution=8), 0, 10, 0.9, (0, 1), 1, [], curve={eps: 0.5})
    )
    ((_, x_label, (line,)),) = drawn
    assert (x_label, list(line.get_xdata())) == (label, [0, x])
