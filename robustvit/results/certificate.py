"""The record of a certification, and its folder: certificate.json, certified.jsonl, and the chunks done so far."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field, TypeAdapter

from robustvit.errors import decoding
from robustvit.files import read_json, write_text
from robustvit.migrations import evaluation as migrate
from robustvit.results.chunks import ChunkStore
from robustvit.results.report import Count, Sampling, Share, Source

FORMAT = 2
CERTIFICATE, IMAGES, CERTIFY_REQUEST = "certificate.json", "certified.jsonl", "certify.json"
Length = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass
class CertifiedImage:
    """One image.

    Attributes:
        plain: Whether the model gets it right with no noise.
        prediction: The smoothed model's class, or None if it abstains.
        votes: The estimation draws that the chosen class won.
        radius: Proven, in L2. 0 if the smoothed model abstains or is wrong.
        broken_at: The least radius at which another class was shown to outvote the label, or None.
    """

    id: str
    label: int
    plain: bool
    prediction: int | None
    votes: int
    radius: Length
    broken_at: Length | None


@dataclass
class CertifiedPart:
    images: list[CertifiedImage]
    passes: int
    inconclusive: list[str] = field(default_factory=list)


@dataclass
class Certificate:
    """What is proven of the smoothed model. Accuracies are fractions in [0, 1], and radii are L2 lengths.

    `assumptions`, `sampling`, `left_out`, `positions` and `thresholds` are as in a `Report`.

    Attributes:
        risk: The most probability with which any one image's radius is too large.
        largest_radius: What a unanimous vote proves. It grows with sigma and the draws.
        plain_accuracy: Of the model itself, with no noise.
        abstained: The share of images on which no class was shown to win more than half of the draws.
        mean_radius: Over all images, with 0 where there is no proof.
        proven: By radius, the share of images that are right and proven to stay so.
        attacked: By radius, the share that no attack was shown to break. Empty if no sound one was made.
        source: Empty unless the certificate was written to a folder.
        radii: (N,), each image's proven radius. The folder holds them in its rows.
        inconclusive: Why `attacked` is withheld. The proofs hold all the same.
    """

    sigma: Length
    draws: Count
    risk: Share
    seed: int
    samples: Count
    largest_radius: Length
    plain_accuracy: Share
    abstained: Share
    mean_radius: Length
    proven: Annotated[dict[Length, Share], Field(min_length=1)]
    attacked: dict[Length, Share]
    passes: int
    warnings: list[str]
    source: Source = field(default_factory=lambda: cast(Source, {}))
    versions: dict[str, str] = field(default_factory=dict)
    command: str = field(default="", compare=False)
    radii: Any = field(default=None, repr=False, compare=False)
    inconclusive: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    sampling: Sampling = "all"
    left_out: int = 0
    positions: Any = field(default=None, repr=False, compare=False)
    thresholds: list[float] = field(default_factory=list)

    @property
    def conclusive(self) -> bool:
        """False where the smoothed model could not be attacked soundly. `attacked` is then empty."""
        return not self.inconclusive


_CERTIFICATE, _IMAGE = TypeAdapter(Certificate), TypeAdapter(CertifiedImage)


def read_certificate(folder: Path) -> Certificate:
    plain = read_json(folder / CERTIFICATE, FORMAT, 1)
    with decoding(folder / CERTIFICATE):
        certificate = _CERTIFICATE.validate_python(migrate.certificate(plain) if plain["format"] == 1 else plain)
        if not certificate.source or list(certificate.attacked) not in ([], list(certificate.proven)):
            raise ValueError("it lacks its source, or some of its radii")
    return certificate


def read_certified_images(folder: Path) -> list[CertifiedImage]:
    samples = read_certificate(folder).samples
    with decoding(folder / IMAGES):
        images = [_IMAGE.validate_json(line) for line in (folder / IMAGES).read_bytes().splitlines()]
        if len(images) != samples:
            raise ValueError(f"it has {len(images):,} rows for {samples:,} images")
    return images


class CertificateStore(ChunkStore[CertifiedPart]):
    job, request_file, result_file, parts_folder = "certification", CERTIFY_REQUEST, CERTIFICATE, "certifying"
    part_type = TypeAdapter(CertifiedPart)

    def finish(self, result: Certificate) -> None:
        lines = (json.dumps(vars(image)) + "\n" for part in self.parts() for image in part.images)
        write_text(self.folder / IMAGES, "".join(lines))
        self.close(FORMAT, {key: value for key, value in vars(result).items() if key not in ("radii", "positions")})
