"""robustvit demo"""

from pathlib import Path
from typing import Any

from robustvit.config.bundle import BUNDLE
from robustvit.config.flags import call_with_flags
from robustvit.errors import require_range
from robustvit.files import fresh_folder
from robustvit.results.report import Report
from robustvit.threats.fraction import Fraction

EPS = 0.1
CURVE = [Fraction(eps) for eps in (0.05, 0.2)]
_PGD = {"class_path": "pgd", "eps": EPS, "steps": 5}
RUNS: dict[str, dict[str, Any]] = {
    "nat": {"objective": {"class_path": "nat", "eps": EPS}},
    "pgd": {"objective": _PGD},
    "pgd-reit": {"objective": _PGD, "reit": True},
}


def run(argv: list[str]) -> None:
    call_with_flags(demo, argv, "demo")


def demo(out: str | None = None, epochs: int = 15, samples: int | None = None) -> None:
    """Train a small ViT on the bundled digits with NAT, PGD and PGD with ReiT, and attack each on held-out images.

    Args:
        out: The folder for the three runs. Default: a fresh one under runs/.
        epochs: Of each training.
        samples: How many test images to attack. Default: all 360.
    """
    from robustvit.config.settings import Settings
    from robustvit.evaluation.request import evaluate_into
    from robustvit.reporting.page import write_page
    from robustvit.results.pictures import EXAMPLES_PICTURE
    from robustvit.training.config import read_config
    from robustvit.training.folder import require_free
    from robustvit.training.run import fit

    require_range("--epochs", epochs, 1)
    require_range("--samples", samples, 1)
    folder = Path(out).expanduser() if out else fresh_folder("demo")
    for name in RUNS:
        require_free(folder / name, resume=None)

    reports = {}
    for name, overrides in RUNS.items():
        settings = Settings([BUNDLE / "configs/demo.yaml"], [*overrides.items(), ("trainer.max_epochs", epochs)])
        trained = fit(read_config(settings), folder / name)
        # A random model needs many draws at each eps, so its curve would cost several times the other two.
        curve = [] if "reit" in overrides else CURVE
        quick = evaluate_into(trained, trained / "quick", suite="quick", samples=samples, curve=curve)
        reports[name] = quick, evaluate_into(trained, trained / "adaptive", suite="adaptive", samples=samples)
    _print_summary(reports)
    print(f"Clean and attacked images: {folder / 'pgd' / 'adaptive' / EXAMPLES_PICTURE}")
    print(f"The whole report, for a browser: {write_page(folder)}")


def _print_summary(reports: dict[str, tuple[Report, Report]]) -> None:
    from rich.console import Console
    from rich.table import Table

    first, _ = reports["nat"]
    table = Table("Training", title=f"Accuracy on {first.samples} held-out digits, {first.threat}", min_width=60)
    for column in ("Clean", "PGD-10", "Adaptive", "95% interval"):
        table.add_column(column, justify="right")
    for name, (quick, adaptive) in reports.items():
        accuracies = adaptive.clean_accuracy, quick.robust_accuracy, adaptive.robust_accuracy
        interval = "{:.1%} to {:.1%}".format(*adaptive.robust_interval) if adaptive.robust_interval else ""
        table.add_row(name, *("inconclusive" if each is None else f"{each:.1%}" for each in accuracies), interval)
    Console().print(table)
