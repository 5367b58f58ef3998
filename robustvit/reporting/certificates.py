"""A certificate's figures and chart, as the terminal and the page show them."""

from dataclasses import dataclass
from pathlib import Path

from robustvit.data.spec import STAND_INS
from robustvit.reporting.figures import sample_words
from robustvit.reporting.runs import data_title
from robustvit.reporting.tables import Chart, Measured
from robustvit.reporting.weights import Checkpoints, Weights
from robustvit.results.certificate import Certificate, read_certificate
from robustvit.results.command import with_flags
from robustvit.results.summary import wilson_interval

PROVEN, ATTACKED = "Proven: at least this", "Attacked: at most this"


@dataclass(frozen=True)
class StoredCertificate:
    """`command` is for the surveyed folder, and empty if the weights have been replaced."""

    path: Path
    name: str
    data: str
    certificate: Certificate
    weights: Weights | None
    command: str

    @property
    def chart(self) -> Chart:
        certificate = self.certificate
        title = f"{self.data}, sigma {certificate.sigma:g}, {certificate.samples:,} images"
        chart = Chart(title, "lines", "L2 radius", "Smoothed model's accuracy (%)", {})
        for name, line in ((ATTACKED, certificate.attacked), (PROVEN, certificate.proven)):
            for radius, share in line.items():
                chart.add(name, radius, Measured.share(share, certificate.samples))
        return chart


def read_stored_certificate(folder: Path, path: Path, checkpoints: Checkpoints) -> StoredCertificate:
    certificate = read_certificate(folder / path)
    source, command = certificate.source, certificate.command
    weights = checkpoints.behind(path, source) if source["checkpoint"] else None
    name = source["model"] if weights is None else weights.run.name if weights.run else str(weights.file.parent)
    if weights and weights.state == "replaced":
        name, command = f"{name}, former weights", ""
    elif weights:
        command = with_flags(command, {"checkpoint": weights.file, "model.name": None, "model.pretrained": None})
    data = data_title(source["data"], source["root"], STAND_INS in certificate.warnings)
    return StoredCertificate(path, name, data, certificate, weights, command)


def facts(certificate: Certificate) -> dict[str, str]:
    side = certificate.source.get("resolution")
    noise = f"sigma {certificate.sigma:g} at {side} px" if side else f"sigma {certificate.sigma:g}"
    return {
        "Noise": f"{noise}, {certificate.draws:,} draws an image",
        "Scored": sample_words(certificate),
        "Accuracy with no noise": f"{certificate.plain_accuracy:.2%}",
        "Abstained": f"{certificate.abstained:.2%}",
        "Mean proven radius": f"{certificate.mean_radius:.4g}, at risk {certificate.risk:g} for each image",
        "Largest provable": f"{certificate.largest_radius:.4g}, with these draws",
        "Passes": f"{certificate.passes:,}",
    }


def radius_rows(certificate: Certificate) -> tuple[str, list[list[str]]]:
    """A caption, a header, and a row for every other radius."""
    columns = {"Proven": certificate.proven}
    if certificate.attacked:
        columns["Attacked"] = certificate.attacked
    rows = [["L2 radius", *columns, "95% interval of the proven"]]
    for radius, share in list(certificate.proven.items())[::2]:
        interval = "{:.1%} to {:.1%}".format(*wilson_interval(share, certificate.samples))
        rows.append([f"{radius:g}", *(f"{column[radius]:.1%}" for column in columns.values()), interval])
    return "The smoothed model's accuracy", rows
