"""From a table's cells to the jobs behind them."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, cast

from robustvit.config.files import read_yaml
from robustvit.config.settings import Settings
from robustvit.reproduction.jobs import EvaluationJob, Images, Job, ParameterCount, Training, fingerprint
from robustvit.reproduction.layouts import CONFIGS, Column, Labels, Layout, Rule, Scale
from robustvit.reproduction.loader_timing import LoaderTiming
from robustvit.reproduction.on_device import OnDeviceTest
from robustvit.specs.model import short_name


@dataclass(frozen=True)
class PlannedCell:
    """The figure `read` of the first term, less that of the second if there is one. A term has a job for each seed."""

    jobs: tuple[Job, ...]
    read: tuple[str, ...]
    published: float | None


PlannedRows = dict[Labels, dict[str, PlannedCell]]


@dataclass(frozen=True)
class Planner:
    """Places jobs under `folder`. `root` holds the data sets, and `local` is passed on to each training."""

    scale: Scale
    folder: Path
    root: str | None = None
    local: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None

    def plan(self, layout: Layout) -> PlannedRows:
        rows: PlannedRows = {}
        planner = replace(self, scale=layout.adapted(self.scale))
        planners = [replace(planner, seed=seed) for seed in layout.seeds] or [planner]
        for labels, published in layout.each_row():
            rows[labels] = {}
            for column, value in zip(layout.columns, published, strict=True):
                if column.matches(labels) and column.minus != labels[2]:
                    methods = [labels[2], column.minus] if column.minus else labels[2].split(" - ")
                    found = [each._job(layout, (*labels[:2], name), column) for name in methods for each in planners]
                    jobs, read = zip(*found, strict=True)
                    rows[labels][column.name] = PlannedCell(jobs, read, value)
        return rows

    @property
    def stand_ins(self) -> bool:
        return self.scale.name == "smoke" and self.root is None

    def _job(self, layout: Layout, labels: Labels, column: Column) -> tuple[Job, str]:
        rules = [rule for rule in (*layout.rules, column) if rule.matches(labels, column.name)]
        last = Rule.model_construct(**{key: getattr(rule, key) for rule in rules for key in rule.model_fields_set})
        read, title = last.read.format(method=labels[2]), " ".join(filter(None, labels))
        if last.job == "loaders":
            folder, samples = self.folder / "loaders", self.scale.samples
            return LoaderTiming(folder=folder, title="time the loaders", samples=samples, root=self.root), read
        model = _settings(rules, labels)["model"]["name"]
        if last.job == "parameters":
            return ParameterCount(folder=self.folder / "parameters" / model, title=f"count {title}", model=model), read
        if last.job == "on_device":
            return self._on_device(layout, labels, last.compared), read

        trained = last.trained or not self.scale.published_weights
        rules += [rule for rule in self.scale.rules if rule.matches(labels)]
        if self.seed is not None:
            rules, title = [*rules, Rule(set={"seed_everything": self.seed})], f"{title}, seed {self.seed}"
        training = self._training(rules, labels, title, self._start(labels)) if trained else None
        if last.job == "training":
            assert training is not None
            return training, read

        suite = _capped(_suite(last.suite), self.scale.most_steps)
        if suite != _suite(last.suite):
            suite["name"] += f"-{self.scale.name}"
        if last.attacks:
            suite |= {"name": f"{suite['name']}-part", "attacks": _named(suite["attacks"], last.attacks)}
        samples = min(filter(None, [self.scale.samples, last.most_samples]), default=None)
        options = {"eps": last.eps, "samples": samples, "reit": last.reit}
        options["repeats"] = _capped(last.repeats, self.scale.most_steps, "steps")
        home = training.folder if training else self.folder / "runs" / f"{labels[0]}-{model}"
        return EvaluationJob(
            folder=home / f"{last.suite}-{fingerprint(suite, options)}",
            title=f"evaluate {title}: suite {last.suite}" + (f" at {last.eps}" if "attacks" in suite else ""),
            after=training,
            images=tuple(Images(labels[0], part) for part in dict.fromkeys(["test", suite.get("images", "test")])),
            model=model,
            suite=suite,
            options=options,
            root=self.root,
            stand_ins=self.stand_ins,
            batch_size=self.scale.batch_size,
        ), read

    def _on_device(self, layout: Layout, labels: Labels, methods: list[str]) -> OnDeviceTest:
        column = Column(name="", job="training")
        trainings = {method: cast(Training, self._job(layout, (*labels[:2], method), column)[0]) for method in methods}
        names = [training.folder.name for training in trainings.values()]
        return OnDeviceTest(
            folder=trainings[methods[-1]].folder / f"on-device-{fingerprint(names, self.scale.samples)}",
            title=f"export and attack {labels[0]} {labels[1]} {' and '.join(methods)}",
            images=(Images(labels[0], "test"),),
            trainings=trainings,
            samples=self.scale.samples,
            root=self.root,
        )

    def _start(self, labels: Labels) -> Training | None:
        rules = [rule for rule in self.scale.starts if rule.matches(labels)]
        return self._training(rules, labels, f"{labels[0]} {labels[1]}, the start", None) if rules else None

    def _training(self, rules: list[Rule], labels: Labels, title: str, start: Training | None) -> Training:
        settings = _settings(rules, labels)
        settings["objective"] = _capped(settings["objective"], self.scale.most_steps)
        settings["data"] |= {"name": labels[0], "stand_ins": self.stand_ins}
        words = [labels[0], short_name(settings["model"]["name"])]
        words += [settings["objective"]["class_path"], *(key for key in ("reit", "ard_prm") if key in settings)]
        return Training(
            folder=self.folder / "runs" / "-".join([*words, fingerprint(settings, start and start.folder.name)]),
            title=f"train {title}",
            after=start,
            images=(Images(labels[0], "train"), Images(labels[0], "test")),
            settings=settings,
            # On several devices Lightning would start this whole command again for each of them.
            local={"data.root": self.root, "trainer.devices": 1, **self.local},
        )


def _settings(rules: list[Rule], labels: Labels) -> dict[str, Any]:
    files = tuple(name.format(model=labels[1]) for rule in rules for name in rule.config)
    flags = [*deepcopy(_read_files(files)).items(), *(item for rule in rules for item in rule.set.items())]
    settings = {key: value for key, value in Settings(flags=flags).values.items() if value is not None}
    # Job folders are named by a hash of this spelling.
    settings["objective"] = settings.get("objective", {}) | settings.pop("threat", {})
    return settings


@cache
def _read_files(names: tuple[str, ...]) -> dict[str, Any]:
    return Settings([CONFIGS / f"{name}.yaml" for name in names]).values


@cache
def _suite(name: str) -> dict[str, Any]:
    return read_yaml(CONFIGS / "suites" / f"{name}.yaml")


def _named(attacks: list[dict[str, Any]], patterns: list[str]) -> list[dict[str, Any]]:
    return [attack for attack in attacks if any(fnmatchcase(attack["name"], pattern) for pattern in patterns)]


def _capped(plain: Any, most: int | None, key: str = "") -> Any:
    """A copy with no count of steps, draws, queries or rivals above `most`."""
    if isinstance(plain, dict):
        return {name: _capped(value, most, name) for name, value in plain.items()}
    if isinstance(plain, list):
        return [_capped(item, most) for item in plain]
    return min(plain, most) if most and key in ("steps", "draws", "queries", "rivals") else plain


def jobs_of(*tables: PlannedRows) -> list[Job]:
    """Those that the cells read, in the cells' order."""
    return [job for rows in tables for cells in rows.values() for cell in cells.values() for job in cell.jobs]


def in_order(jobs: Iterable[Job]) -> list[Job]:
    """The jobs and those that they need, once each. Trainings come first, so that few jobs ever wait."""
    return sorted(row_by_row(jobs), key=lambda job: (not isinstance(job, Training), job.after is not None))


def row_by_row(jobs: Iterable[Job]) -> list[Job]:
    """The same jobs, each straight after what it needs, so that a short stint finishes whole rows."""
    found: dict[Path, Job] = {}

    def add(job: Job) -> None:
        for training in job.needs:
            add(training)
        found.setdefault(job.folder, job)

    for job in jobs:
        add(job)
    return list(found.values())
