"""The job behind the Lightweight paper's Figure 13."""

from dataclasses import dataclass, replace

from robustvit.data.catalogue import open_test_set
from robustvit.errors import decoding
from robustvit.evaluation.victim import choose_device
from robustvit.export.graph import Graph
from robustvit.export.trial import Trial
from robustvit.models.checkpoint import read_checkpoint
from robustvit.reporting.tables import Measured
from robustvit.reproduction.jobs import FINISHED, Figures, Job, Training
from robustvit.results.run import BEST
from robustvit.seeding import seeded

# Only images that all models get right count, and barely trained ones agree on few.
FEWEST_SAMPLES = 100


@dataclass(frozen=True, kw_only=True)
class OnDeviceTest(Job):
    """Exports the best checkpoints of `trainings`, by method, and attacks them within the last one's threat model."""

    trainings: dict[str, Training]
    samples: int | None
    root: str | None

    @property
    def needs(self) -> list[Training]:
        return list(self.trainings.values())

    def run(self) -> None:
        # ONNX is slow to import, and no other job needs it.
        from robustvit.export.formats import to_onnx
        from robustvit.export.on_device import on_device_test

        runs = [read_checkpoint(training.folder / BEST) for training in self.needs]
        last, samples = runs[-1], self.samples and max(self.samples, FEWEST_SAMPLES)
        images = open_test_set(replace(last.data, root=self.root), last.split)
        trial = Trial.of(images, last.spec.class_names, samples, last.threat, choose_device(None))
        with seeded(0):
            test = on_device_test([to_onnx(Graph(run.classifier())) for run in runs], trial)
        scores = {"kept": test.kept, "threat": str(last.threat), "accuracy": test.accuracy, "overlap": test.overlap}
        self._finish(scores=scores)

    def figures(self) -> Figures | None:
        if (scores := self._finished("scores")) is None:
            return None
        with decoding(self.folder / FINISHED):
            kept, threat = scores["kept"], scores["threat"]
            figures = {"kept": Measured(kept)}
            for attack, accuracies in scores["accuracy"].items():
                for method, accuracy, overlap in zip(
                    self.trainings, accuracies, scores["overlap"][attack], strict=True
                ):
                    figures[f"{method} {attack}"] = Measured.share(accuracy, kept, threat)
                    figures[f"{method} {attack} overlap"] = Measured(100 * overlap, None, kept, threat)
        return figures

    def warnings(self) -> list[str]:
        return [] if self._finished("scores")["kept"] else ["No test image is classified correctly by every model."]
