"""The built-in strategies. A file in strategies/ holds one, and gives it its name in configs.

They are found in their source and not by importing it, so that `fit --help` lists their keys without loading torch.
"""

import ast
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_type_hints

from robustvit.config.arguments import Argument
from robustvit.config.help import Section
from robustvit.threats import Norm

# In the order that their hooks run. The average starts from the weights that it finds, so it follows `head_first`.
MODIFIERS = (
    "clip",
    "unfreeze",
    "ard_prm",
    "head_first",
    "ema",
    "awp",
    "eps_warmup",
    "label_smoothing",
    "batch_statistics",
    "recovery",
)


@dataclass(frozen=True)
class Strategy:
    """`definitions` are those of its class's bases within strategies/, and last its own."""

    name: str
    definitions: tuple[ast.ClassDef, ...]

    @property
    def class_name(self) -> str:
        return self.definitions[-1].name

    def load(self) -> type:
        return getattr(import_module(f"robustvit.strategies.{self.name}"), self.class_name)

    def keys(self, section: str) -> Section:
        """Its fields, but for those that `field()` or `ClassVar` keeps out of configs."""
        lines = [line for each in self.definitions for line in each.body if isinstance(line, ast.AnnAssign)]
        arguments = {
            ast.unparse(line.target): _argument(line.annotation, line.value)
            for line in lines
            if line.value and not isinstance(line.value, ast.Call) and "ClassVar" not in ast.unparse(line.annotation)
        }
        return Section.documented(section, arguments, [ast.get_docstring(each) for each in self.definitions])


def objectives() -> dict[str, Strategy]:
    return {name: each for name, each in _strategies().items() if _is_objective(each)}


def modifiers() -> dict[str, Strategy]:
    return {name: _strategies()[name] for name in MODIFIERS}


def find_objective(spelling: str) -> Strategy | None:
    """By its name or its class's, in any case.

    >>> find_objective("SMART+").name, find_objective("NFGSM").name, find_objective("my.Own")
    ('smart_plus', 'n_fgsm', None)
    """
    name = spelling.lower().replace("+", "_plus").replace("-", "_")
    return next((each for each in objectives().values() if name in (each.name, each.class_name.lower())), None)


def _is_objective(strategy: Strategy) -> bool:
    return len(strategy.definitions) > 1 and strategy.definitions[0].name == "Objective"


@cache
def _strategies() -> dict[str, Strategy]:
    """The last public class of each file."""
    files = sorted(Path(__file__).parents[1].joinpath("strategies").glob("*.py"))
    classes = {
        file.stem: node
        for file in files
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    }
    by_name = {each.name: each for each in classes.values()}

    def with_bases(definition: ast.ClassDef) -> tuple[ast.ClassDef, ...]:
        base = by_name.get(ast.unparse(definition.bases[0])) if definition.bases else None
        return (*with_bases(base), definition) if base else (definition,)

    return {name: Strategy(name, with_bases(each)) for name, each in classes.items()}


def _argument(annotation: ast.expr, default: ast.expr) -> Argument:
    """What cannot be worked out without importing the file is shown as it is written."""
    hint: Any = ast.unparse(annotation)
    try:
        holder = SimpleNamespace(__annotations__={"hint": hint})
        return Argument(get_type_hints(holder, {"Literal": Literal, "Norm": Norm})["hint"], ast.literal_eval(default))
    except (NameError, ValueError):
        return Argument(hint, ast.unparse(default))
