"""What a program can rely on, as plain data. The same functions record a release and describe today's code."""

import contextlib
import hashlib
import inspect
import io
import os
import pkgutil
import re
from unittest import mock

import yaml

from robustvit.commands import main


def printed(*words):
    """What a command prints, with no line wrapped."""
    text = io.StringIO()
    with contextlib.redirect_stdout(text), mock.patch.dict(os.environ, COLUMNS="10000", NO_COLOR="1"):
        try:
            main(list(words))
        except SystemExit as end:
            if end.code:
                raise
    return text.getvalue()


def parameters(dotted_name):
    """Each parameter's kind and default, in order."""
    found = inspect.signature(pkgutil.resolve_name(dotted_name)).parameters.values()
    return {each.name: [each.kind.name, None if each.default is each.empty else _spelt(each.default)] for each in found}


def _spelt(default):
    return getattr(default, "__name__", repr(default))


def listed(*command):
    """The verbs in the help, or a verb's own."""
    return re.findall(r"^ {2,4}([a-z]+)(?:  +\S|$)", printed(*command, "--help"), re.MULTILINE)


def flags(command):
    """Each flag in the command's help, with its default and its choices where the help gives them."""
    found = {}
    for flag, rest in re.findall(
        r"^  (--[\w.-]+)(.*(?:\n {4,}.*)*)", printed(*command.split(), "--help"), re.MULTILINE
    ):
        default, choices = re.search(r"default: (.*?)(, known subclasses.*)?\)$", rest), re.match(r" \{(.*?)\}", rest)
        found[flag] = {"default": default and default[1], "choices": choices[1].split(",") if choices else []}
    return found


def settings(*words):
    """The config that `fit` resolves these words to, by dotted key."""
    config = yaml.safe_load(printed("fit", *words, "--print_config"))
    sections = {name: value if isinstance(value, dict) else {"": value} for name, value in config.items()}
    return {f"{name}.{key}".rstrip("."): value for name, keys in sections.items() for key, value in keys.items()}


def job_folders(tables, scale, later_model=None):
    """A hash of the names of the job folders behind these tables, for the trainings and for each suite."""
    # Timing every model of the papers would take minutes.
    with mock.patch("robustvit.reproduction.estimate.job_seconds", return_value={}):
        listing = printed("reproduce", *tables, f"--scale={scale}", "--dry-run", "--out=unused")
    kinds = {}
    for folder in sorted(re.findall(rf"unused/{scale}/runs/(\S+)", listing)):
        if later_model and later_model in folder:
            continue
        evaluation = folder.partition("/")[2]
        kinds.setdefault(evaluation.rpartition("-")[0] or "training", []).append(folder)
    return {kind: hashlib.sha256(" ".join(folders).encode()).hexdigest() for kind, folders in kinds.items()}
