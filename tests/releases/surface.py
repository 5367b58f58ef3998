"""What a program can rely on, as plain data. The same functions record a release and describe today's code."""

import contextlib
import dataclasses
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


def attributes(dotted_name):
    kind = pkgutil.resolve_name(dotted_name)
    return {*dir(kind), *(field.name for field in dataclasses.fields(kind))}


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


def job_folders(tables, scale):
    """A hash of the names of all the job folders behind these tables."""
    listing = printed("reproduce", *tables, f"--scale={scale}", "--dry-run", "--out=unused")
    return hashlib.sha256(" ".join(sorted(re.findall(r"unused/(\S+)", listing))).encode()).hexdigest()
