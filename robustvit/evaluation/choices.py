"""What a user asks of `robustvit evaluate` and `robustvit certify`. Each field is a flag. This needs no torch."""

from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from robustvit.errors import InputError, require_range
from robustvit.results.command import command_line
from robustvit.threats import Norm
from robustvit.threats.fraction import Fraction

if TYPE_CHECKING:
    from robustvit.models.checkpoint import Checkpoint
    from robustvit.models.classifier import Classifier

# They change no figure, so a result's command leaves them out.
_UNRECORDED = ("out", "dry_run", "min_robust_accuracy", "save_adversarial")


@dataclass(frozen=True)
class ModelChoice:
    """A model that is no robustvit checkpoint, and what it takes and gives.

    Args:
        name: A timm name, hf-hub:NAME, local-dir:FOLDER, hf:NAME_OR_FOLDER, torchvision:NAME,
            open_clip:hf-hub:NAME or open_clip:local-dir:FOLDER. One with a text tower is used zero-shot.
        pretrained: For name: true for the published weights, or a run or a file of weights, whose head is kept.
        factory: A function such as my_package.make_model, which returns an nn.Module from [0, 1] RGB to logits.
            Beside a checkpoint of your own class, it makes the model that takes the weights. With --access, it
            may return any function from such images to class indices, names or scores.
        url: A model that is served by the Open Inference Protocol, such as http://localhost:8080/v2/models/NAME.
            It needs --access. A token is read from the environment, as ROBUSTVIT_TOKEN.
        onnx: An export of --checkpoint, to be measured in its place, on the run's test images and under its threat.
        weights_key: Which set to take from a file that holds several, such as state_dict_ema.
        mean: What to subtract from [0, 1] pixels, such as [0.485,0.456,0.406], in place of what is recorded.
        std: What to divide by then.
        classes: Their names in the order of the model's outputs, such as [hat,shoes], or a file with one a line.
            For zero-shot, the default is the data's.
        prompts: For zero-shot, the texts that stand for a class, with {} for its name. Default: ["a photo of a {}"].
        outputs: What the model returns. Default: what it records, or else what its answers show.
        threshold: A single output gives the second class above this. With two, it is on the second's probability.
    """

    name: str | None = None
    pretrained: bool | str = True
    factory: str | None = None
    onnx: str | None = None
    weights_key: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    classes: list[str] | None = None
    prompts: list[str] | None = None
    outputs: Literal["logits", "probabilities"] | None = None
    url: str | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class OwnClass:
    """For a run that trained a class of your own.

    Args:
        factory: A function such as my_package.make_model, which returns the nn.Module that takes the weights.
    """

    factory: str | None = None

    def holding(self, stored: "Checkpoint") -> "Classifier":
        from robustvit.models.own import call_factory  # It imports torch.

        return stored.classifier(call_factory(self.factory) if self.factory else None)


@dataclass(frozen=True)
class DataChoice:
    """The test images. Default: the checkpoint's.

    Args:
        name: digits, cifar10, cifar100, imagenette, tiny_imagenet, imagenet, or folder for your own classes.
        root: Where the set lies.
        label: The column of classes in your CSV or parquet files.
        group: A column, such as patient. Images of a group that the model was trained on are not scored.
        bit_depth: The bits in use in files of 16 or 32 bits. Default: the model's, or the fewest that hold the set.
    """

    name: str | None = None
    root: str | None = None
    label: str | None = None
    group: str | None = None
    bit_depth: int | None = None


@dataclass(frozen=True)
class ThreatChoice:
    """What the attacker may do.

    Args:
        eps: The budget on [0, 1] pixels, or a patch's side. Default: the checkpoint's, else 8/255 for L-inf.
        norm: Default: the checkpoint's, else linf.
        mask: A black and white picture or an .npy file. Only the pixels where it is white may change.
        members: For union, such as "[{norm: linf, eps: 4/255}, {norm: l2, eps: 0.5}]".
    """

    eps: Fraction | None = None
    norm: Norm | None = None
    mask: str | None = None
    members: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Request:
    """The flags that both verbs take.

    Args:
        checkpoint: A checkpoint, the folder of a run, or an ONNX file.
        out: Where results go. The same request resumes there after a break. Default: a fresh folder.
        samples: How many test images. Default: all.
        sampling: Each class has its share of the set (stratified, the default), or all have equal shares (balanced),
            or the images are those that RobustBench takes (first).
        reit: Changes to ReiT's settings, such as --reit.pair=false. null switches ReiT off.
        attack_resolution: Side of the images that the attacker works on. Default: the checkpoint's, else native.
        seed: Seeds the sample, the attacks and a random model.
        batch_size: Images in one pass.
        device: cpu, cuda, cuda:N or mps. Default: an NVIDIA GPU if there is one.
        dry_run: Check the request and say how long it would take.
    """

    verb: ClassVar[str]
    checkpoint: str | Path | None = None
    out: str | Path | None = None
    model: ModelChoice = ModelChoice()
    data: DataChoice = DataChoice()
    samples: int | None = None
    sampling: Literal["stratified", "balanced", "first"] | None = None
    reit: dict[str, Any] | None = field(default_factory=dict)
    attack_resolution: int | None = None
    seed: int = 0
    batch_size: int = 128
    device: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        require_range("samples", self.samples, 1)
        require_range("attack_resolution", self.attack_resolution, 1, 4096)

    @property
    def folder(self) -> Path | None:
        return Path(self.out).expanduser() if self.out else None

    @property
    def command(self) -> str:
        """With the flags that differ from their defaults."""
        return command_line({key: each for key, each in _changed(self).items() if key not in _UNRECORDED}, self.verb)


@dataclass(frozen=True)
class EvaluationRequest(Request):
    """Measure a model's accuracy under attack, noise or shift, and write report.json.

    Args:
        suite: adaptive, quick, distance, autoattack, robustbench, reit, lightweight, corruptions, shift or a YAML file.
        eps: The same as --threat.eps.
        norm: The same as --threat.norm.
        curve: More values of eps to run the suite at, such as [2/255,4/255].
        repeats: How often each attack runs.
        access: For an attacker who can only ask the model: they see its scores or its labels, or only send what they
            made on a surrogate (transfer). Default: they have the model itself.
        max_queries: With an access, the most images to send for each test image, all checks included. Default: 2000.
        surrogate: Runs, ONNX files or names of other models with the same classes, to make examples on too.
        target: A class. An image is then broken only if it is taken for this one, and its own images are left out.
        precision: What suite adaptive searches in. auto is bf16 on a GPU that has it. Every example is judged in fp32.
        shifted_root: For suites corruptions and shift, where their published sets lie. Default: in or beside
            data.root. Corruptions that are not there are generated.
        min_robust_accuracy: Exit with code 3 unless a sound robust accuracy reaches this share, such as 0.45, and
            beats the majority class.
        save_adversarial: A folder for a PNG of each broken image, which fools the model when read back.
    """

    verb = "evaluate"
    suite: str = "adaptive"
    threat: ThreatChoice = ThreatChoice()
    eps: Fraction | None = None
    norm: Norm | None = None
    curve: list[Fraction] = field(default_factory=list)
    repeats: int = 1
    shifted_root: str | None = None
    min_robust_accuracy: float | str | None = None
    save_adversarial: str | None = None
    access: Literal["scores", "labels", "transfer"] | None = None
    max_queries: int | None = None
    surrogate: list[str] = field(default_factory=list)
    target: str | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    def of_threat(self, name: Literal["eps", "norm"]) -> Any:
        """Either has two flags."""
        long, short = getattr(self.threat, name), getattr(self, name)
        if None not in (long, short) and long != short:
            raise InputError(f"--threat.{name} {long} conflicts with --{name} {short}: give one of them")
        return short if long is None else long


@dataclass(frozen=True)
class CertificationRequest(Request):
    """Prove L2 radii for a model smoothed by Gaussian noise, attack that model, and write certificate.json.

    Args:
        sigma: The noise's deviation, on [0, 1] pixels. Default: that of a run with --objective=gaussian.
        draws: For each image. 1,000 can prove up to 2.46 sigma, and 100,000 up to 3.81 sigma.
        attack: Whether to attack the smoothed model too, which bounds its accuracy from above.
    """

    verb = "certify"
    sigma: Fraction | None = None
    draws: int = 1000
    attack: bool = True


def _changed(choice: Any) -> dict[str, Any]:
    values, defaults = {each.name: getattr(choice, each.name) for each in fields(choice)}, type(choice)()
    differing = {key: value for key, value in values.items() if value != getattr(defaults, key)}
    return {key: _changed(value) if is_dataclass(value) else value for key, value in differing.items()}
