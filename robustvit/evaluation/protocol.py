"""A suite, and how it is run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.errors import InputError, require_range
from robustvit.evaluation.suites import Suite, read_suite
from robustvit.evaluation.victim import Victim
from robustvit.results.report import Access
from robustvit.threats import L2, Linf, Threat

Precision = Literal["auto", "fp32", "bf16"]
USUAL_QUERIES, FEWEST_QUERIES, MOST_QUERIES = 2000, 10, 10**6


@dataclass(frozen=True)
class Protocol:
    """
    Attributes:
        curve: Further values of eps to run it at.
        access, max_queries: For an attacker who can only ask the model, what they see, and how often for each image.
        target: The class that an attack must reach, among the model's.
        precision: Of a cascade's search.
        surrogate: Another model with the same classes, on which examples are made too.
        starts: Images of the target class, for an attacker who sees labels to start from.
    """

    suite: Suite
    threat: Threat
    seed: int = 0
    repeats: int = 1
    batch_size: int = 128
    curve: tuple[float, ...] = ()
    access: Access | None = None
    max_queries: int | None = None
    target: int | None = None
    precision: Precision = "auto"
    surrogate: Model | None = field(default=None, compare=False)
    starts: Tensor | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("repeats", self.repeats, 1, 1000)
        require_range("batch_size", self.batch_size, 1)
        if self.precision not in get_args(Precision):
            raise InputError(f"precision must be auto, fp32 or bf16, not {self.precision!r}")
        self.suite.require_installed()
        for eps in self.curve:
            replace(self.threat, eps=eps)
        if self.suite.distance and not self.suite.distance.serves(self.threat):
            kind = self.threat.title.lower()
            raise InputError(f"suite {self.suite.name} measures in linf, l2 or l1: for a {kind}, use suite adaptive")
        for attack in self.suite.attacks:
            if not attack.serves(self.threat):
                kinds = " and ".join(kind.title for kind in attack.threats)
                raise InputError(
                    f"suite {self.suite.name} holds {kinds} attacks: for {self.threat.budget}, use adaptive or quick"
                )
        if not self.suite.attacks and (self.curve or self.repeats > 1):
            raise InputError(f"suite {self.suite.name} has no attacks, so it takes neither a curve nor repeats")
        if self.suite.distance and (self.curve or self.repeats > 1):
            raise InputError(
                f"suite {self.suite.name} gives the whole curve in one run: leave out --curve and --repeats"
            )
        self._require_sound_access()

    def _require_sound_access(self) -> None:
        if self.access not in (None, *get_args(Access)):
            raise InputError(f"access must be scores, labels or transfer, not {self.access!r}")
        if not self.access and (self.max_queries is not None or self.suite.has_queries):
            raise InputError("queries are for an attacker who can only ask the model: give access scores or labels")
        if self.max_queries is not None and not self.suite.attacks:
            raise InputError(f"suite {self.suite.name} sends the same images whatever the cap: leave out max_queries")
        if not (self.access and self.suite.attacks):
            return
        if not self.suite.has_queries:
            raise InputError(f"suite {self.suite.name} needs the model's gradients: leave out the suite, or the access")
        if not isinstance(self.max_queries, int):
            raise InputError(f"max_queries must be a whole number, not {self.max_queries!r}")
        require_range("max_queries", self.max_queries, FEWEST_QUERIES, MOST_QUERIES)
        if self.curve or self.repeats > 1 or len(self.threat.parts()) > 1:
            raise InputError("a cap on queries is for one attack, so it takes no curve, repeats or union of threats")
        if self.access == "labels" and not isinstance(self.threat, Linf | L2):
            raise InputError(f"an attacker who sees labels works in linf or l2, and not in {self.threat.norm}")
        if isinstance(self.threat, Linf) and 0 < self.threat.eps < 0.999 / 255:
            raise InputError(f"queries are 8-bit images, and {self.threat.budget} is less than one level of 1/255")

    def require_measurable(self, victim: Victim) -> None:
        """The nearest example lies on the very boundary, which only a model with one answer for each image has."""
        if self.suite.distance and (victim.random or victim.batch_dependent):
            fault = "is random" if victim.random else "answers by the rest of its batch"
            raise InputError(
                f"the model {fault}, so an image has no one minimum distance: use suite adaptive with --curve"
            )

    def seed_of(self, chunk: int) -> int:
        """A chunk's random numbers depend on no other chunk."""
        return int(np.random.SeedSequence([self.seed, chunk]).generate_state(1)[0])

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Protocol":
        """For a victim whose logits go through `view`, which the surrogate's then do too."""
        surrogate = self.surrogate
        return self if surrogate is None else replace(self, surrogate=lambda images: view(surrogate(images)))


def suite_for(name: str, access: Access | None) -> Suite:
    """The default suite needs gradients, so an attacker who has none gets another."""
    return read_suite("queries" if access and name == "adaptive" else name)


def queries_for(suite: Suite, access: Access | None, max_queries: int | None) -> int | None:
    return USUAL_QUERIES if max_queries is None and access and suite.attacks else max_queries
