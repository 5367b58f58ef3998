"""The record of a certification, and its folder: certificate.json, certified.jsonl, and the chunks done so far."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field, TypeAdapter

from robustvit.errors import decoding
from robustvit.files import read_json, write_text
from robustvit.results.chunks import ChunkStore
from robustvit.results.report import Count, Share, Source

FORMAT = 1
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


@dataclass
class Certificate:
    """What is proven of the smoothed model. Accuracies are fractions in [0, 1], and radii are L2 lengths.

    Attributes:
        risk: The most probability with which any one image's radius is too large.
        largest_radius: What a unanimous vote proves. It grows with sigma and the draws.
        plain_accuracy: Of the model itself, with no noise.
        abstained: The share of images on which no class was shown to win more than half of the draws.
        mean_radius: Over all images, with 0 where there is no proof.
        proven: By radius, the share of images that are right and proven to stay so.
        attacked: By radius, the share that no attack was shown to break. Empty if there was none.
        source: Empty unless the certificate was written to a folder.
        radii: (N,), each image's proven radius. The folder holds them in its rows.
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


_CERTIFICATE, _IMAGE = TypeAdapter(Certificate), TypeAdapter(CertifiedImage)


def read_certificate(folder: Path) -> Certificate:
    plain = read_json(folder / CERTIFICATE, FORMAT)
    with decoding(folder / CERTIFICATE):
        certificate = _CERTIFICATE.validate_python(plain)
        if not certificate.source or (
            certificate.attacked and certificate.attacked.keys() != certificate.proven.keys()
        ):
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
    job, request_file, result_file, parts_folder = "a certification", CERTIFY_REQUEST, CERTIFICATE, "certifying"
    part_type = TypeAdapter(CertifiedPart)

    def finish(self, certificate: Certificate, images: Sequence[CertifiedImage]) -> None:
        write_text(self.folder / IMAGES, "".join(json.dumps(vars(image)) + "\n" for image in images))
        plain = asdict(replace(certificate, radii=None))
        del plain["radii"]
        self.close(FORMAT, plain)
