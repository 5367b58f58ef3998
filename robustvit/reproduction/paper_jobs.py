"""The jobs behind the Lightweight paper's Table 2, Table 6 and Figure 13."""

from dataclasses import dataclass, replace

import torch

from robustvit.bench import speed
from robustvit.errors import decoding
from robustvit.evaluation.victim import choose_device
from robustvit.export.graph import Graph
from robustvit.export.sample import Sample
from robustvit.models.build import build, published_spec
from robustvit.models.checkpoint import read_checkpoint
from robustvit.reporting.tables import Measured
from robustvit.reproduction.jobs import FINISHED, Figures, Job, Training
from robustvit.results.run import BEST
from robustvit.seeding import seeded

# The on-device test counts only the images that all models get right, and barely trained ones agree on few.
FEWEST_ON_DEVICE_SAMPLES = 100


@dataclass(frozen=True, kw_only=True)
class ParameterCount(Job):
    """Of a timm model as published, with its own head."""

    model: str

    def run(self) -> None:
        with torch.device("meta"):
            self._store(parameters=sum(weight.numel() for weight in build(published_spec(self.model)).parameters()))

    def read_figures(self) -> Figures | None:
        count = self._stored("parameters")
        return None if count is None else {"parameters": Measured(count)}


@dataclass(frozen=True, kw_only=True)
class LoaderTiming(Job):
    """`bench loader`, with `samples` images in each round."""

    samples: int | None
    root: str | None

    def run(self) -> None:
        seconds: dict[str, dict[str, float]] = {}
        for case in speed.loader(self.samples or speed.CIFAR_TEST, pgd=False, data=speed.CifarChoice(root=self.root)):
            seconds.setdefault(case["part"], {}).update(case["extrapolated_epoch_seconds"])
        self._store(seconds=seconds)

    def read_figures(self) -> Figures | None:
        """An epoch's seconds by part and loader, and each loader's share of torchvision's time."""
        if (seconds := self._stored("seconds")) is None:
            return None
        figures = {}
        with decoding(self.folder / FINISHED):
            total = {name: seconds["train"][name] + seconds["test"][name] for name in seconds["train"]}
            for part, loaders in {**seconds, "total": total}.items():
                for name, value in loaders.items():
                    figures[f"{part} {name}"] = Measured(value)
                    figures[f"{part} {name} share"] = Measured(100 * value / loaders["torchvision"])
        return figures

    def notes(self) -> list[str]:
        return [] if "dali" in self._stored("seconds")["train"] else ["DALI is not installed, so it was not timed."]


@dataclass(frozen=True, kw_only=True)
class OnDeviceTest(Job):
    """Exports the best checkpoints of `trainings`, by method, and attacks them within the last one's threat model."""

    trainings: dict[str, Training]
    samples: int | None

    @property
    def needs(self) -> list[Training]:
        return list(self.trainings.values())

    def run(self) -> None:
        # ONNX is slow to import, and no other job needs it.
        from robustvit.export.formats import to_onnx
        from robustvit.export.on_device import on_device_test

        runs = [read_checkpoint(training.folder / BEST) for training in self.needs]
        last = runs[-1]
        samples = None if self.samples is None else max(self.samples, FEWEST_ON_DEVICE_SAMPLES)
        data = replace(last.data, root=self.datasets[0].root)
        sample = Sample.of_runs(runs, data, samples, last.threat, choose_device(None))
        with seeded(0):
            test = on_device_test([to_onnx(Graph(run.classifier())) for run in runs], sample)
        scores = {"kept": test.kept, "threat": str(last.threat), "accuracy": test.accuracy, "overlap": test.overlap}
        self._store(scores=scores)

    def read_figures(self) -> Figures | None:
        if (scores := self._stored("scores")) is None:
            return None
        with decoding(self.folder / FINISHED):
            kept, threat = scores["kept"], scores["threat"]
            figures = {"kept": Measured(kept)}
            for attack, accuracies in scores["accuracy"].items():
                overlaps = scores["overlap"][attack]
                for method, accuracy, overlap in zip(self.trainings, accuracies, overlaps, strict=True):
                    figures[f"{method} {attack}"] = Measured.share(accuracy, kept, threat)
                    figures[f"{method} {attack} overlap"] = Measured(100 * overlap, None, kept, threat)
        return figures

    def notes(self) -> list[str]:
        return [] if self._stored("scores")["kept"] else ["No test image is classified correctly by every model."]
