"""An evaluation as a job."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import yaml

from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.request import evaluate_into
from robustvit.evaluation.suites import Suite
from robustvit.files import write_text
from robustvit.models.prepared import prepared_weights
from robustvit.reporting.evaluations import SUITE
from robustvit.reporting.figures import CLEAN, MAJORITY, by_key, notes
from robustvit.reproduction.datasets import write_shifted_stand_ins
from robustvit.reproduction.jobs import Figures, Job
from robustvit.results.report import Report
from robustvit.results.run import BEST
from robustvit.results.store import REPORT, Store, read_report, read_rows
from robustvit.threats.fraction import Fraction

AS_PRINTED = (
    "Where an evaluation is inconclusive, the paper's own attacks keep their figures, for comparison with the "
    "published ones. These are no robust accuracies."
)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Job):
    """A suite on the checkpoint of `after`, or else on the published weights of `model`.

    Attributes:
        datasets: The test set, and after it any corrupted or shifted sets.
        options: Arguments of `evaluate_into`.
        as_printed: Follow the papers' protocol, with a balanced sample and a figure for each of their attacks.
    """

    model: str
    suite: dict[str, Any]
    options: dict[str, Any]
    as_printed: bool
    batch_size: int

    def run(self) -> None:
        # A job that was begun goes on with its own version of the suite.
        if not Store(self.folder).started or not (self.folder / SUITE).exists():
            write_text(self.folder / SUITE, yaml.safe_dump(self.suite, sort_keys=False))
        dataset = self.datasets[-1]
        root, shifted_root = dataset.root, None
        if dataset.generated and dataset.is_shifted:
            shifted_root = str(write_shifted_stand_ins(self.folder / "stand-ins", dataset.part))
            root = shifted_root if dataset.part == "shift" else None
        if self.after:
            model = ModelChoice(factory=self.after.settings["model"].get("factory"))
        else:
            model = ModelChoice(self.model, prepared_weights(self.model, True, dataset.root))
        eps = self.options["eps"]
        evaluate_into(
            self.after.folder / BEST if self.after else None,
            self.folder,
            model=model,
            data=DataChoice(dataset.name, root),
            shifted_root=shifted_root,
            suite=str(self.folder / SUITE),
            batch_size=self.batch_size,
            sampling="balanced" if self.as_printed else None,
            **self.options | {"eps": None if eps is None else Fraction(eps)},
        )

    def read_suite(self) -> Suite:
        return Suite.model_validate(self.suite)

    def report(self) -> Report:
        return read_report(self.folder, per_class=False)

    def read_figures(self) -> Figures | None:
        if not (self.folder / REPORT).exists():
            return None
        figures = by_key(report := self.report())
        if report.conclusive:
            return figures
        shown = [CLEAN, MAJORITY, *self._printed_attacks()]
        return {key: figure for key, figure in figures.items() if key.removesuffix(" deviation") in shown}

    def _printed_attacks(self) -> list[str]:
        """Those that are run to show what a paper's protocol reports, sound or not."""
        attacks = self.suite["attacks"] if self.as_printed else []
        return [each["name"] for each in attacks if each["method"] == "torchattacks"]

    def by_image(self, figure: str) -> dict[str, float] | None:
        """Each image's part in the figure of this name, or None if images have no such part."""
        rows = read_rows(self.folder)
        if figure in ("clean", "robust"):
            return {row.id: getattr(row, figure) for row in rows}
        if figure not in self.report().attacks:
            return None
        # A chunk that had no need of an escalation stage stands at its final accuracy.
        return {row.id: fmean(repeats) for row in rows if (repeats := row.attacks.get(figure, [row.robust or 0]))}

    def published_weights(self) -> str | None:
        return None if self.after else self.model

    def require_packages(self) -> None:
        self.read_suite().require_installed()

    def check_files(self) -> None:
        for _ in Store(self.folder).parts():
            pass

    def notes(self) -> list[str]:
        report = self.report()
        found = [*notes(report), *(self.after.notes() if self.after else ())]
        if not report.conclusive and self._printed_attacks():
            found.append(AS_PRINTED)
        if report.suite_version != self.suite["version"]:
            found.append(
                f"Measured with version {report.suite_version} of suite {report.suite}, which is now at "
                f"{self.suite['version']}. Delete an evaluation's folder to have it measured again."
            )
        return found

    def inconclusive(self) -> list[str]:
        return self.report().inconclusive
