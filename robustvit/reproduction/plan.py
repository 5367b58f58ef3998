"""From a table's cells to the jobs behind them."""

import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, cast

from robustvit.config.files import read_yaml
from robustvit.config.settings import CLASS_KEY, THREAT_KEYS, Settings
from robustvit.data.known import known_set
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, require_range
from robustvit.evaluation.suites import read_suite
from robustvit.models.build import ModelConfig
from robustvit.models.spec import short_name
from robustvit.reproduction.jobs import EvaluationJob, Images, Job, ParameterCount, Training, fingerprint
from robustvit.reproduction.layouts import CONFIGS, Column, Labels, Layout, Rule, Scale, is_file
from robustvit.reproduction.loader_timing import LoaderTiming
from robustvit.reproduction.on_device import OnDeviceTest
from robustvit.threats import named_threat
from robustvit.threats.fraction import Fraction


@dataclass(frozen=True)
class PlannedCell:
    """The figure `read` of the first term, less that of the second if there is one. A term has a job for each seed."""

    jobs: tuple[Job, ...]
    read: tuple[str, ...]
    published: float | None


PlannedRows = dict[Labels, dict[str, PlannedCell]]


@dataclass(frozen=True)
class Planner:
    """Places jobs under `folder`. `root` holds the data sets, and `local` is passed on to each training.

    `home` is the folder of a user's table.
    """

    scale: Scale
    folder: Path
    root: str | None = None
    local: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    home: Path | None = None

    def plan(self, layout: Layout) -> PlannedRows:
        rows: PlannedRows = {}
        planner = replace(self, scale=layout.adapted(self.scale), home=layout.file and layout.file.parent)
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
        read, title = last.read.replace("{method}", labels[2]), " ".join(filter(None, labels))
        if fault := _fault(last):
            raise InputError(f"in the column {column.name} of the row {title}, {fault}")
        if last.job == "loaders":
            folder, samples = self.folder / "loaders", self.scale.samples
            return LoaderTiming(folder=folder, title="time the loaders", samples=samples, root=self.root), read
        settings = self._settings(rules, labels)
        if settings["model"].get("factory") and (last.job == "parameters" or not last.trained):
            raise InputError(f"the row {title} has a model.factory, which a table can only train and evaluate")
        model, (data, root) = settings["model"].get("name", ModelConfig.name), self._data(settings, labels)
        if last.job == "parameters":
            return ParameterCount(
                folder=self.folder / "parameters" / _safe(model), title=f"count {title}", model=model
            ), read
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

        whole, name = self._suite(last.suite), _safe(Path(last.suite).stem)
        suite = _capped(whole, self.scale.most_steps)
        if suite != whole:
            suite["name"] += f"-{self.scale.name}"
        if last.attacks:
            suite |= {"name": f"{suite['name']}-part", "attacks": _named(suite["attacks"], last.attacks)}
        samples = min(filter(None, [self.scale.samples, last.most_samples]), default=None)
        eps = last.eps if self.home else last.eps or "8/255"
        options = {"eps": eps, "samples": samples, "reit": last.reit} | ({"norm": last.norm} if last.norm else {})
        options["repeats"] = _capped(last.repeats, self.scale.most_steps, "steps")
        home = training.folder if training else self.folder / "runs" / _safe(f"{data}-{model}")
        return EvaluationJob(
            folder=home / f"{name}-{fingerprint(suite, options)}",
            title=f"evaluate {title}: suite {name}" + (f" at {eps}" if eps and "attacks" in suite else ""),
            after=training,
            images=self._images(data, root, "test", suite.get("images", "test")),
            model=model,
            suite=suite,
            options=options,
            root=root,
            stand_ins=self.stand_ins,
            batch_size=self.scale.batch_size,
        ), read

    def _on_device(self, layout: Layout, labels: Labels, methods: list[str]) -> OnDeviceTest:
        column = Column(name="", job="training", read="any")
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
        settings = self._settings(rules, labels)
        settings["objective"] = _capped(settings["objective"], self.scale.most_steps)
        data, root = self._data(settings, labels)
        settings["data"] |= {"name": data, "stand_ins": self.stand_ins}
        if self.scale.name == "smoke":
            # Its one small model stands in for a factory's too.
            settings["model"].pop("factory", None)
        factory = str(settings["model"].get("factory") or "").rpartition(".")[2]
        words = [data, factory or short_name(str(settings["model"].get("name", ModelConfig.name)))]
        words += [settings["objective"].get(CLASS_KEY, "pgd"), *(key for key in ("reit", "ard_prm") if key in settings)]
        name = _safe("-".join(map(str, words)))
        return Training(
            folder=self.folder / "runs" / f"{name}-{fingerprint(settings, start and start.folder.name)}",
            title=f"train {title}",
            after=start,
            images=self._images(data, root, "train", "test"),
            settings=settings,
            # On several devices Lightning would start this whole command again for each of them.
            local={"data.root": root, "trainer.devices": 1, **self.local},
        )

    def _data(self, settings: dict[str, Any], labels: Labels) -> tuple[str, str | None]:
        """The set's name and root. What the row and the command leave open, a user's config says."""
        name = known_set(labels[0] or str(settings["data"].get("name", DataSpec.name))).name
        root = self.root or settings["data"].get("root")
        return name, None if name == "digits" or root is None else str(root)

    def _images(self, name: str, root: str | None, *parts: str) -> tuple[Images, ...]:
        return tuple(Images(name, part, None if self.root else root) for part in dict.fromkeys(parts))

    def _settings(self, rules: list[Rule], labels: Labels) -> dict[str, Any]:
        files = tuple(self._file(name.replace("{model}", labels[1])) for rule in rules for name in rule.config)
        # Only the shipped files are sure not to change.
        values = Settings(files).values if self.home else deepcopy(_read_shipped(files))
        flags = [*values.items(), *(item for rule in rules for item in rule.set.items())]
        settings = {key: value for key, value in Settings(flags=flags).values.items() if value is not None}
        for section in ("model", "data", "objective", "threat"):
            if not isinstance(settings.setdefault(section, {}), dict):
                raise InputError(f"{section} holds keys, not {settings[section]!r}")
        # Job folders are named by a hash of this spelling.
        threat = settings.pop("threat")
        settings["objective"] |= {key: threat.pop(key) for key in THREAT_KEYS if key in threat}
        return settings | ({"threat": threat} if threat else {})

    def _file(self, name: str, shipped: Path = CONFIGS) -> Path:
        file = Path(name if is_file(name) else f"{name}.yaml").expanduser()
        places = [self.home / file, shipped / file, CONFIGS.parent / file] if self.home else [shipped / file]
        if found := next((place for place in places if place.is_file()), None):
            return found
        raise InputError(f"there is no file {file} in {self.home}, nor among the shipped ones")

    def _suite(self, name: str) -> dict[str, Any]:
        path = self._file(name, CONFIGS / "suites")
        if self.home is None:
            return _shipped_suite(path)
        read_suite(str(path))
        return read_yaml(path)


@cache
def _read_shipped(files: tuple[Path, ...]) -> dict[str, Any]:
    return Settings(files).values


_shipped_suite = cache(read_yaml)


def _fault(rule: Rule) -> str | None:
    """Of the rule that all of a cell's add up to."""
    require_range("most_samples", rule.most_samples, 1)
    require_range("repeats", rule.repeats, 1, 1000)
    if rule.norm:
        named_threat(rule.norm, None if rule.eps is None else Fraction(rule.eps))
    elif rule.eps is not None:
        require_range("eps", Fraction(rule.eps), 0)
    faults = {
        "read is missing: give one such as clean or robust": not rule.read,
        "a training has no figures with trained: false": rule.job == "training" and not rule.trained,
        "on_device needs the methods that are compared": rule.job == "on_device" and not rule.compared,
    }
    return next((fault for fault, found in faults.items() if found), None)


def _safe(name: str) -> str:
    """As part of a folder's name."""
    return re.sub(r"[^\w.+-]", "_", name)


def _named(attacks: list[dict[str, Any]], patterns: list[str]) -> list[dict[str, Any]]:
    found = [each for each in attacks if any(fnmatchcase(each.get("name", ""), pattern) for pattern in patterns)]
    if not found:
        raise InputError(f"the suite has no attack called {' or '.join(patterns)}")
    return found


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
