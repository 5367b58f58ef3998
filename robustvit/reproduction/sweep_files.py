"""Reading a W&B sweep file, and listing the trials of its grid or random search."""

import math
import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, ValidationError

from robustvit.config.files import read_yaml
from robustvit.config.flags import split_words
from robustvit.errors import InputError, first_fault

MOST_TRIALS = 1000
Distribution = Literal[
    "constant",
    "categorical",
    "int_uniform",
    "uniform",
    "q_uniform",
    "log_uniform_values",
    "q_log_uniform_values",
    "normal",
    "q_normal",
]
Bound = Annotated[int | float, Field(ge=-1e15, le=1e15)]
# What `fit` measures on the images that it holds out from training.
HeldOut = Literal["val/clean_accuracy", "val/robust_accuracy", "val/clean_loss", "val/robust_loss"]


class Parameter(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The keys are W&B's."""

    value: Any = None
    values: list[Any] | None = Field(None, min_length=1)
    probabilities: list[NonNegativeFloat] | None = None
    distribution: Distribution | None = None
    min: Bound | None = None
    max: Bound | None = None
    q: PositiveFloat = 1
    mu: float = 0
    sigma: PositiveFloat = 1
    parameters: dict[str, "Parameter"] | None = None

    def choices(self) -> list[Any] | range | None:
        """Every value, if they can be listed."""
        if self.values or "value" in self.model_fields_set:
            return self.values or [self.value]
        if isinstance(self.min, int) and isinstance(self.max, int) and self.distribution in (None, "int_uniform"):
            return range(self.min, self.max + 1)
        return None

    def problem(self) -> str | None:
        if self.probabilities and (len(self.probabilities) != len(self.values or []) or not any(self.probabilities)):
            return "needs one probability for each of its values"
        if self.choices() or self.distribution in ("normal", "q_normal"):
            return None
        if self.min is None or self.max is None or self.min > self.max:
            return "needs value, values, or a min that is no more than its max"
        if self.distribution == "int_uniform":
            return "needs whole numbers for min and max"
        return "needs a min above 0" if "log" in str(self.distribution) and self.min <= 0 else None

    def draw(self, generator: random.Random) -> Any:
        if choices := self.choices():
            return generator.choices(choices, self.probabilities)[0]
        kind = self.distribution or "uniform"
        low, high = self.min or 0, self.max or 0
        if "normal" in kind:
            value = generator.gauss(self.mu, self.sigma)
        elif "log" in kind:
            value = math.exp(generator.uniform(math.log(low), math.log(high)))
        else:
            value = generator.uniform(low, high)
        if kind.startswith("q_"):
            value = round(value / self.q) * self.q
            return int(value) if float(self.q).is_integer() else round(value, 12)
        return value


class Metric(BaseModel, frozen=True):
    name: HeldOut
    goal: Literal["minimize", "maximize"] | None = None

    @property
    def is_maximised(self) -> bool:
        """W&B minimises by default, which would name the worst accuracy the best."""
        return self.goal == "maximize" if self.goal else self.name.endswith("accuracy")


class SweepFile(BaseModel, frozen=True):
    """The keys of a sweep file that matter without W&B's server."""

    method: Literal["grid", "random"]
    metric: Metric
    parameters: dict[str, Parameter] = Field(min_length=1)
    command: list[Annotated[str, BeforeValidator(str)]]
    run_cap: int | None = Field(None, ge=1)

    def each_parameter(self) -> dict[str, Parameter]:
        """By dotted key."""

        def leaves(parameters: dict[str, Parameter], prefix: str) -> Iterator[tuple[str, Parameter]]:
            for key, each in parameters.items():
                yield from leaves(each.parameters, f"{prefix}{key}.") if each.parameters else [(prefix + key, each)]

        return dict(leaves(self.parameters, ""))

    def fit_flags(self) -> list[tuple[str, str]]:
        """What the command passes to `fit`, but for a trial's values."""
        argv = [word for word in self.command[self.command.index("fit") + 1 :] if word != "${args}"]
        words, flags = split_words(argv, {})
        if words:
            raise InputError(f"in the sweep's command, {words[0]!r} is not a flag: write --key=value")
        return flags

    def trial_count(self) -> float:
        grid = math.prod(len(each.choices() or ()) for each in self.each_parameter().values())
        return min(grid if self.method == "grid" else math.inf, self.run_cap or math.inf)

    def trials(self) -> list[dict[str, Any]]:
        """A random search is seeded, so a second call, or a higher run_cap, meets the same trials first."""
        parameters, count = self.each_parameter(), int(self.trial_count())
        if self.method == "random":
            generator = random.Random(0)
            return [{key: each.draw(generator) for key, each in parameters.items()} for _ in range(count)]
        grid = product(*((each.choices() or ())[:count] for each in parameters.values()))
        return [dict(zip(parameters, next(grid), strict=True)) for _ in range(count)]


def read_sweep_file(path: Path) -> SweepFile:
    try:
        search = SweepFile.model_validate(read_yaml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from error
    if "fit" not in search.command or "${args}" not in search.command:
        raise InputError(f"{path}: command must run `robustvit fit`, and hand it ${{args}}")
    for key, each in search.each_parameter().items():
        if problem := each.problem():
            raise InputError(f"{path}: {key} {problem}")
        if search.method == "grid" and not each.choices():
            raise InputError(f"{path}: a grid needs the values of {key}: list them, or use method random")
    if search.trial_count() > MOST_TRIALS:
        raise InputError(f"{path}: the search must end within {MOST_TRIALS:,} trials: set run_cap")
    return search
