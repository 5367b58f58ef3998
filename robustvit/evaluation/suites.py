"""Suites: the protocols, as versioned YAML files in configs/suites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Union

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from robustvit.attacks.torchattacks import require_torchattacks
from robustvit.config.bundle import BUNDLE, find_file
from robustvit.config.files import read_yaml
from robustvit.errors import InputError, first_fault, require_format
from robustvit.evaluation.single_attacks import SINGLE_ATTACKS, Attack, Count, SingleAttack, Torchattacks, UserFunction
from robustvit.threats import L1, L2, Linf, Threat
from robustvit.threats.fraction import Fraction
from robustvit.threats.threat import KINDS

FORMAT = 1


class Round(BaseModel, frozen=True, extra="forbid"):
    """One gradient attack of the cascade, on the images that are still open.

    Attributes:
        name: The stage that it is reported under.
        rivals: For the targeted loss, the most target classes to try for each image, nearest first.
        within: Skip what has further to go than this share of what attacks have gained on it so far.
        start: The clean image, a random point, the best of many such after one step, the end of an attack in wider
            balls, or the worst example so far.
        first_step: In units of eps.
        draws: Draws behind each gradient, if the model is random.
        noise: A random model's noise is drawn anew, held fixed, or switched off.
    """

    name: str
    loss: Literal["margin", "targeted", "cross_entropy"]
    steps: Count
    rivals: Count = 9
    within: PositiveFloat | None = None
    start: Literal["clean", "random", "screened", "widened", "worst"] = "clean"
    first_step: PositiveFloat = 2.0
    draws: Count = 1
    noise: Literal["drawn", "fixed", "off"] = "drawn"


class Cascade(Attack, frozen=True):
    """The adaptive attack. `queries` is the budget of random search once gradients are found to be masked."""

    method: Literal["cascade"]
    rounds: list[Round] = Field(min_length=1)
    random_rounds: list[Round] = Field(min_length=1)
    queries: Count


class DistanceRound(BaseModel, frozen=True, extra="forbid"):
    """One round of the minimum-norm attack.

    Attributes:
        name: What its examples are reported under.
        rivals: The most target classes to try for each image, nearest first.
        within: Beyond the first, skip targets that seem further than this multiple of the distance so far.
        start: The clean image, a random point, or the nearest example so far.
        first_radius: As a multiple of the distance so far.
        first_step: As a share of the length of the change.
        first_shrink: The share by which the radius changes in a step, at first.
    """

    name: str
    steps: Count
    rivals: Count = 1
    within: PositiveFloat | None = None
    start: Literal["clean", "random", "nearest"] = "clean"
    first_radius: PositiveFloat = 1.0
    first_step: PositiveFloat = 1.0
    first_shrink: float = Field(0.3, gt=0, lt=0.9)


class Distance(Attack, frozen=True):
    """The search for each image's minimum adversarial distance.

    Attributes:
        rivals: The most target classes whose distance is estimated, likeliest first.
        queries: The budget of random search once gradients are found to be masked.
        default_eps: By norm, where robust accuracy is read off the curve if no eps is given.
    """

    method: Literal["distance"]
    rivals: Count
    rounds: list[DistanceRound] = Field(min_length=1)
    queries: Count
    default_eps: dict[str, PositiveFloat] = Field(default_factory=dict)

    threats = (Linf, L2, L1)

    def serves(self, threat: Threat) -> bool:
        return type(threat) in self.threats

    def passes(self, classes: int, random: bool, standing: float) -> float:
        """A round with `within` meets about half of its further targets."""
        runs = ((each, min(each.rivals, classes - 1)) for each in self.rounds)
        shrinking = sum((2 * each.steps + 1) * ((1 + count) / 2 if each.within else count) for each, count in runs)
        return 2 * min(self.rivals, classes - 1) + shrinking


class QuerySearch(Attack, frozen=True):
    """The attack of someone who can only ask the model. The request gives its access and its cap."""

    method: Literal["queries"]


if TYPE_CHECKING:
    Method = Cascade | Distance | QuerySearch | SingleAttack
else:
    Method = Annotated[Union[Cascade, Distance, QuerySearch, *SINGLE_ATTACKS], Field(discriminator="method")]


class Suite(BaseModel, frozen=True, extra="forbid"):
    """A protocol.

    Attributes:
        version: Rises whenever a change to the suite, or to the attacks behind it, can change a figure.
        images: The test set, RobustBench's part of it, or the corrupted or shifted sets that go with it.
        draws: Fresh draws that score a random model.
        correct_only: The attacks' own figures cover only images that the model gets right.
    """

    format: Literal[1]
    name: str
    version: Count
    images: Literal["test", "robustbench", "corruptions", "shift"] = "test"
    draws: Count = 20
    correct_only: bool = False
    attacks: list[Method] = []

    @property
    def distance(self) -> Distance | None:
        return next((attack for attack in self.attacks if isinstance(attack, Distance)), None)

    @property
    def has_queries(self) -> bool:
        return any(isinstance(attack, QuerySearch) for attack in self.attacks)

    def require_installed(self) -> None:
        """Reading a suite needs none of its libraries, so whatever is about to run it calls this."""
        if any(isinstance(attack, Torchattacks) and attack.attack != "none" for attack in self.attacks):
            require_torchattacks(f"suite {self.name}")

    def default_eps(self, norm: str | None) -> Fraction | None:
        """For a suite that needs no eps. Any will do for a norm that it goes on to refuse."""
        if self.distance is None or norm not in KINDS or KINDS[norm].default_eps:
            return None
        return Fraction(self.distance.default_eps.get(norm, 1))

    @property
    def rests_on_cross_entropy(self) -> bool:
        """Whether it has attacks on cross-entropy, and neither the cascade nor an AutoAttack to back them up."""
        kinds = {attack.kind for attack in self.attacks}
        return bool(kinds & {"pgd", "fgsm", "mifgsm"}) and not kinds & {"cascade", "autoattack"}


def own_rounds(threat: Threat) -> list[Round]:
    """What a cascade adds for this kind of threat."""
    path = BUNDLE / "configs" / "suites" / "rounds" / f"{threat.norm}.yaml"
    return [Round(**each) for each in read_yaml(path)["rounds"]] if path.exists() else []


def read_suite(name: str) -> Suite:
    """A shipped suite by its name, or any by its file."""
    is_file = Path(name).suffix in (".yaml", ".yml")
    shipped = sorted(path.stem for path in BUNDLE.glob("configs/suites/*.yaml"))
    if not is_file and name not in shipped:
        raise InputError(f"there is no suite {name!r}: choose from {', '.join(shipped)}, or give a .yaml file")
    path = find_file(name) if is_file else BUNDLE / "configs" / "suites" / f"{name}.yaml"
    plain = read_yaml(path)
    require_format(path, plain.get("format", FORMAT), FORMAT)
    try:
        suite = Suite.model_validate(plain)
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from error
    if bool(suite.attacks) != (suite.images in ("test", "robustbench")):
        raise InputError(f"{path}: a suite has either attacks, or images set to corruptions or shift")
    if (suite.distance or suite.has_queries) and len(suite.attacks) > 1:
        raise InputError(
            f"{path}: method {'distance' if suite.distance else 'queries'} must be the suite's only attack"
        )
    names = [getattr(attack, "name", attack.kind) for attack in suite.attacks]
    if len(set(names)) < len(names):
        raise InputError(f"{path}: two attacks have the same name")
    for attack in suite.attacks:
        if isinstance(attack, UserFunction):
            attack.load()
    return suite
