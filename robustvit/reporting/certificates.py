"""A certificate's figures and chart, as the terminal and the page show them."""

from robustvit.reporting.figures import describe_sample
from robustvit.reporting.tables import Chart, Measured
from robustvit.results.certificate import Certificate
from robustvit.results.report import wilson_interval

PROVEN, ATTACKED = "Proven: at least this", "Attacked: at most this"


def radius_chart(certificate: Certificate) -> Chart:
    title = f"Sigma {certificate.sigma:g}, {describe_sample(certificate)}"
    chart = Chart(title, "lines", "L2 radius", "Smoothed model's accuracy (%)", {})
    for name, line in ((ATTACKED, certificate.attacked), (PROVEN, certificate.proven)):
        for radius, share in line.items():
            chart.add(name, radius, Measured.share(share, certificate.samples))
    return chart


def facts(certificate: Certificate) -> dict[str, str]:
    side = certificate.source.get("resolution")
    noise = f"sigma {certificate.sigma:g} at {side} px" if side else f"sigma {certificate.sigma:g}"
    return {
        "Noise": f"{noise}, {certificate.draws:,} draws an image",
        "Scored": describe_sample(certificate),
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
