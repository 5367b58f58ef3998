"""A sweep's trial. Sweeps look for the best validation score, which a model can also get by not being attackable."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from robustvit.data.splits import open_dataset
from robustvit.evaluation.api import evaluate
from robustvit.evaluation.choices import OwnClass
from robustvit.imaging.seen import SeenImages
from robustvit.models.checkpoint import read_checkpoint
from robustvit.reproduction.jobs import Figures, Training
from robustvit.results.chance import FEWEST_IMAGES
from robustvit.results.run import LAST

CHECKED_IMAGES = 64


@dataclass(frozen=True, kw_only=True)
class Trial(Training):
    """`values` are those of the sweep's parameters."""

    values: dict[str, Any]

    def _further_results(self) -> dict[str, Any]:
        """Validation's PGD-10 has no checks for masked gradients, so the adaptive suite attacks a few of its images."""
        claimed = self.last_validation().get("val/robust_accuracy")
        if not claimed or self.gives_one_answer():
            return {}
        run = read_checkpoint(self.folder / LAST)
        splits = open_dataset(run.data, earlier=run.card.seen, class_names=run.card.classes)
        sample = splits.validation.sample(CHECKED_IMAGES, seed=0)
        images, labels = sample.read(range(len(sample)), splits.size), torch.from_numpy(sample.labels)
        # `evaluate` would leave out the validation images, as the card lists them among those seen.
        run = replace(run, spec=replace(run.spec, card=replace(run.card, seen=SeenImages())))
        report = evaluate(OwnClass(self.config().model.factory).holding(run), images, labels, threat=run.threat)
        # PGD-10 is usually a few points above the suite, which is no reason to distrust a ranking.
        if report.robust_interval and report.robust_interval[1] < claimed / 2:
            found = f"the adaptive suite leaves {report.robust_accuracy:.1%} of {len(sample)} held-out images"
            return {"inconclusive": [f"PGD-10 leaves {claimed:.1%} in {self.folder.name}, but {found}."]}
        return {"inconclusive": report.inconclusive}

    def read_figures(self) -> Figures | None:
        figures = super().read_figures()
        if figures and self.inconclusive():
            return {name: figure for name, figure in figures.items() if not name.startswith("val/robust")}
        return figures

    def inconclusive(self) -> list[str]:
        return self._stored("inconclusive", default=[])

    def gives_one_answer(self) -> bool:
        metrics = self.last_validation()
        return metrics.get("val/same_answer_share") == 1 and metrics["val/images"] >= FEWEST_IMAGES

    def notes(self) -> list[str]:
        found = [*super().notes(), *(f"Inconclusive: {reason}" for reason in self.inconclusive())]
        if self.gives_one_answer():
            found.append("A trial that gives every image the same answer is not ranked.")
        return found
