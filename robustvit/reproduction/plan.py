"""From a table's cells to the jobs behind them."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from robustvit.config.files import read_yaml
from robustvit.config.settings import CLASS_KEY, THREAT_KEYS, Settings
from robustvit.data.known import known_set
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.evaluation.suites import read_suite
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ReitSpec, short_name
from robustvit.reproduction.datasets import Dataset
from robustvit.reproduction.evaluation_job import Evaluation
from robustvit.reproduction.identity import TrainingIndex, code_digests, in_matching_folder
from robustvit.reproduction.jobs import Job, Training, fingerprint
from robustvit.reproduction.options import ScaleName
from robustvit.reproduction.paper_jobs import LoaderTiming, OnDeviceTest, ParameterCount
from robustvit.reproduction.table_checks import check_cell
from robustvit.reproduction.table_files import CONFIGS, Column, Labels, Rule, TableFile
from robustvit.threats.fraction import Fraction

_CAPPED_KEYS = ("steps", "draws", "queries", "rivals", "repeats")


@dataclass(frozen=True)
class PlannedCell:
    """The figure `read` of the first term, less that of the second if there is one. A term has a job for each seed."""

    jobs: tuple[Job, ...]
    read: tuple[str, ...]
    published: float | None


Rows = dict[Labels, dict[str, PlannedCell]]


def jobs_of(*tables: Rows) -> list[Job]:
    """Those that the cells read, once each and in the cells' order."""
    found: dict[Path, Job] = {}
    for cell in (cell for rows in tables for row in rows.values() for cell in row.values()):
        for job in cell.jobs:
            found.setdefault(job.folder, job)
    return list(found.values())


class Planner:
    """Places a table's jobs under `out`. `root` holds the data sets, and `local` is passed on to each training."""

    def __init__(
        self,
        table: TableFile,
        scale: ScaleName,
        out: Path,
        root: str | None = None,
        local: dict[str, Any] | None = None,
    ) -> None:
        self.table, self.scale, self.root, self.local = table, table.scale(scale), root, local or {}
        self.folder = out / scale
        self._index = TrainingIndex(self.folder / "runs")
        self._trainings: dict[Path, Training] = {}
        # A thousand cells share a few dozen files and settings.
        self._merged: dict[str, dict[str, Any]] = {}
        self._read_configs = cache(lambda files: Settings(files).values)

    def rows(self) -> Rows:
        rows: Rows = {}
        for labels, published in self.table.each_row():
            rows[labels] = {
                column.name: self._cell(labels, column, value)
                for column, value in zip(self.table.columns, published, strict=True)
                if column.matches(labels) and column.minus != labels.method
            }
        return rows

    def _cell(self, labels: Labels, column: Column, published: float | None) -> PlannedCell:
        jobs, reads = [], []
        seeds: Sequence[int | None] = self.table.seeds
        for method in [labels.method, column.minus] if column.minus else labels.method.split(" - "):
            term = labels._replace(method=method)
            rules = self._rules(term, column)
            last = _last(rules)
            check_cell(last, f"the column {column.name} of the row {term}")
            for seed in seeds or [None]:
                jobs.append(self._job(rules, term, column, seed))
                reads.append(last.read.replace("{method}", method))
        return PlannedCell(tuple(jobs), tuple(reads), published)

    def _rules(self, labels: Labels, column: Column) -> list[Rule]:
        return [rule for rule in (*self.table.rules, column) if rule.matches(labels, column.name)]

    def _job(self, rules: list[Rule], labels: Labels, column: Column, seed: int | None) -> Job:
        last = _last(rules)
        if last.job == "loaders":
            folder, samples = self.folder / "loaders", self.scale.samples
            return LoaderTiming(folder=folder, title="time the loaders", samples=samples, root=self.root)
        if last.job == "on_device":
            return self._on_device(labels, last.compared, seed)
        settings = self._settings(rules, labels)
        model = settings["model"].get("name", ModelConfig.name)
        is_own_model = settings["model"].get("factory") or isinstance(settings["model"].get("pretrained"), str)
        if is_own_model and (last.job == "parameters" or not last.trained):
            raise InputError(f"the row {labels} has its own code or weights, which a table can only train and evaluate")
        if last.job == "parameters":
            return ParameterCount(
                folder=self.folder / "parameters" / _safe(model), title=f"count {labels}", model=model
            )
        if last.job == "training":
            return self._row_training(labels, column, seed)
        is_trained = last.trained or not self.scale.published_weights
        training = self._row_training(labels, column, seed) if is_trained else None
        return self._evaluation(last, _title(labels, seed), training, model, self._dataset(settings, labels, "test"))

    def _evaluation(self, rule: Rule, title: str, training: Training | None, model: str, test: Dataset) -> Evaluation:
        path = self.table.find(rule.suite, CONFIGS / "suites")
        suite, name = self._suite(rule, path), _safe(path.stem)
        eps = rule.eps or ("8/255" if self.table.is_shipped else None)
        samples = min(filter(None, [self.scale.samples, rule.most_samples]), default=None)
        options = {"eps": eps, "samples": samples, "reit": rule.reit, "repeats": rule.repeats}
        options = _capped(options | ({"norm": rule.norm} if rule.norm else {}), self.scale.most_steps)
        if training:
            home = training.folder
        else:
            place = "" if test.root == self.root else f"-{fingerprint(test.root)}"
            home = self.folder / "runs" / _safe(f"{test.name}-{model}{place}")
        # A new version of a shipped suite does not do away with the results of the last.
        named = suite | {"version": 1} if path.is_relative_to(CONFIGS) else suite
        respelt = options | {"eps": _respelt_eps(eps), "reit": _respelt_reit(rule.reit)}
        job = Evaluation(
            folder=home / f"{name}-{fingerprint(named, respelt)}",
            title=f"evaluate {title}: suite {name}" + (f" at {eps}" if eps and "attacks" in suite else ""),
            after=training,
            datasets=(test,) if "attacks" in suite else (test, replace(test, part=suite["images"])),
            file_digests=code_digests(each["function"] for each in suite.get("attacks", ()) if "function" in each),
            model=model,
            suite=suite,
            options=respelt,
            as_printed=self.table.is_shipped,
            batch_size=self.scale.batch_size,
        )
        return in_matching_folder(job, [home / f"{name}-{fingerprint(named, options)}"])

    def _on_device(self, labels: Labels, methods: list[str], seed: int | None) -> OnDeviceTest:
        trainings = {each: self._row_training(labels._replace(method=each), Column(name=""), seed) for each in methods}
        names, last = [training.folder.name for training in trainings.values()], trainings[methods[-1]]
        return OnDeviceTest(
            folder=last.folder / f"on-device-{fingerprint(names, self.scale.samples)}",
            title=f"export and attack {labels.data} {labels.model} {' and '.join(methods)}",
            datasets=last.datasets[-1:],
            trainings=trainings,
            samples=self.scale.samples,
        )

    def _row_training(self, labels: Labels, column: Column, seed: int | None, later: tuple[str, ...] = ()) -> Training:
        """`later` holds the methods that go on from this one."""
        rules, start = self._rules(labels, column), None
        last, chain = _last(rules), (*later, labels.method)
        if later and not last.trained:
            raise InputError(f"{later[-1]} cannot come after the row {labels}, which is not trained")
        if last.after and last.after in chain:
            raise InputError(f"a method cannot come after itself: {' after '.join((*chain, last.after))}")
        if last.after:
            start = self._row_training(labels._replace(method=last.after), column, seed, chain)
        elif start_rules := [rule for rule in self.scale.starts if rule.matches(labels)]:
            start = self._training(start_rules, labels, f"{labels.data} {labels.model}, the start", None)
        rules = [*rules, *(rule for rule in self.scale.rules if rule.matches(labels))]
        if seed is not None:
            rules.append(Rule(set={"seed_everything": seed}))
        return self._training(rules, labels, _title(labels, seed), start)

    def _training(self, rules: list[Rule], labels: Labels, title: str, start: Training | None) -> Training:
        settings = self._settings(rules, labels)
        settings["objective"] = _capped(settings["objective"], self.scale.most_steps)
        train, is_smoke = self._dataset(settings, labels, "train"), self.scale.name == "smoke"
        settings["data"] |= {"name": train.name, "stand_ins": is_smoke and self.root is None}
        if is_smoke:
            # Its one small model stands in for a factory's too.
            settings["model"].pop("factory", None)
        factory = str(settings["model"].get("factory") or "").rpartition(".")[2]
        words = [train.name, factory or short_name(str(settings["model"].get("name", ModelConfig.name)))]
        words += [settings["objective"].get(CLASS_KEY, "pgd"), *(key for key in ("reit", "ard_prm") if key in settings)]
        digest = fingerprint(_unquoted(settings), start.folder.name if start else None)
        job = Training(
            folder=self.folder / "runs" / f"{_safe('-'.join(map(str, words)))}-{digest}",
            title=f"train {title}",
            after=start,
            datasets=(train, replace(train, part="test")),
            settings=settings,
            local={"data.root": train.root, **self.local},
        )
        if job.folder not in self._trainings:
            # The shipped tables spell each job in one way, and their tests check their settings.
            self._trainings[job.folder] = job if self.table.is_shipped else self._index.placed(job)
        return replace(self._trainings[job.folder], title=job.title)

    def _dataset(self, settings: dict[str, Any], labels: Labels, part: str) -> Dataset:
        """What the row and the command leave open, a user's config says."""
        name = known_set(labels.data or str(settings["data"].get("name", DataSpec.name))).name
        if name == "digits":
            return Dataset(name, part)
        if root := self.root or settings["data"].get("root"):
            return Dataset(name, part, str(root))
        return Dataset(name, part, generated=self.scale.name == "smoke")

    def _settings(self, rules: list[Rule], labels: Labels) -> dict[str, Any]:
        configs = [name.replace("{model}", labels.model) for rule in rules for name in rule.config]
        overrides = [item for rule in rules for item in rule.set.items()]
        if (key := repr((configs, overrides))) not in self._merged:
            values = self._read_configs(tuple(map(self.table.find, configs)))
            self._merged[key] = _spelt_for_hashing(Settings(flags=deepcopy([*values.items(), *overrides])).values)
        return deepcopy(self._merged[key])

    def _suite(self, rule: Rule, path: Path) -> dict[str, Any]:
        whole = _checked_suite(path, path.stat().st_mtime_ns)
        suite = _capped(whole, self.scale.most_steps)
        if suite != whole:
            suite["name"] += f"-{self.scale.name}"
        if rule.attacks:
            suite["name"] += "-part"
            suite["attacks"] = [
                attack
                for attack in suite.get("attacks", ())
                if any(fnmatchcase(attack.get("name", ""), pattern) for pattern in rule.attacks)
            ]
            if not suite["attacks"]:
                raise InputError(f"the suite has no attack called {' or '.join(rule.attacks)}")
        return suite


def _last(rules: list[Rule]) -> Rule:
    """For each key, the value in the last of the rules that gives one."""
    return Rule.model_construct(**{key: getattr(rule, key) for rule in rules for key in rule.model_fields_set})


def _spelt_for_hashing(values: dict[str, Any]) -> dict[str, Any]:
    """Stored jobs are named by a hash of this form, in which eps and the norm belong to the objective."""
    settings = {key: value for key, value in values.items() if value is not None}
    for section in ("model", "data", "objective", "threat"):
        if not isinstance(settings.setdefault(section, {}), dict):
            raise InputError(f"{section} holds keys, not {settings[section]!r}")
    threat = settings.pop("threat")
    settings["objective"] |= {key: threat.pop(key) for key in THREAT_KEYS if key in threat}
    return settings | ({"threat": threat} if threat else {})


def _unquoted(plain: Any) -> Any:
    """With the numbers and switches that were written as text.

    >>> _unquoted({"beta": "6", "lr": "0.01", "augment": "false", "tag": "010"})
    {'beta': 6, 'lr': 0.01, 'augment': False, 'tag': '010'}
    """
    if isinstance(plain, dict):
        return {key: _unquoted(value) for key, value in plain.items()}
    if isinstance(plain, str) and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?|true|false", plain):
        return json.loads(plain)
    return plain


@cache
def _checked_suite(path: Path, _modified: int) -> dict[str, Any]:
    read_suite(str(path))
    return read_yaml(path)


def _title(labels: Labels, seed: int | None) -> str:
    return str(labels) if seed is None else f"{labels}, seed {seed}"


def _respelt_eps(eps: str | None) -> str | None:
    return None if eps is None else str(Fraction(eps))


def _respelt_reit(changes: dict[str, Any] | None) -> dict[str, Any] | None:
    if not changes:
        return changes
    _, resolved = Settings(flags=[("reit", changes)], origin="a rule").build("reit", ReitSpec)
    return {key: resolved[key] for key in changes}


def _safe(name: str) -> str:
    """As part of a folder's name."""
    return re.sub(r"[^\w.+-]", "_", name)


def _capped(plain: Any, most: int | None, key: str = "") -> Any:
    """A copy with no count of steps, or of the like, above `most`."""
    if isinstance(plain, dict):
        return {name: _capped(value, most, name) for name, value in plain.items()}
    if isinstance(plain, list):
        return [_capped(item, most) for item in plain]
    return min(int(plain), most) if most and key in _CAPPED_KEYS else plain
