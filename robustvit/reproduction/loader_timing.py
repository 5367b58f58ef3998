"""The job behind the Lightweight paper's Table 6."""

from dataclasses import dataclass

from robustvit.bench import loader, machine
from robustvit.bench.images import CIFAR_TEST, CifarChoice
from robustvit.errors import decoding
from robustvit.reporting.tables import Measured
from robustvit.reproduction.jobs import FINISHED, Figures, Job


@dataclass(frozen=True, kw_only=True)
class LoaderTiming(Job):
    """`bench loader`, with `samples` images in each turn."""

    samples: int | None
    root: str | None

    def run(self) -> None:
        cases = loader.run(self.samples or CIFAR_TEST, pgd=False, data=CifarChoice(root=self.root))
        seconds: dict[str, dict[str, float]] = {}
        for case in cases:
            seconds.setdefault(case["part"], {}).update(case["extrapolated_epoch_seconds"])
        self._finish(seconds=seconds, **machine.describe())

    def figures(self) -> Figures | None:
        """An epoch's seconds by part and loader, and each loader's share of torchvision's time."""
        if (seconds := self._finished("seconds")) is None:
            return None
        figures = {}
        with decoding(self.folder / FINISHED):
            total = {name: seconds["train"][name] + seconds["test"][name] for name in seconds["train"]}
            for part, loaders in {**seconds, "total": total}.items():
                for name, value in loaders.items():
                    figures[f"{part} {name}"] = Measured(value)
                    figures[f"{part} {name} share"] = Measured(100 * value / loaders["torchvision"])
        return figures

    def warnings(self) -> list[str]:
        return [] if "dali" in self._finished("seconds")["train"] else ["DALI is not installed, so it was not timed."]
