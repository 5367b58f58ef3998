"""`robustvit certify`: prove radii for the smoothed model, and print the certificate."""

from robustvit.config.parser import Special, call_with_flags
from robustvit.evaluation.certify import certify_into
from robustvit.evaluation.cost import Estimated
from robustvit.reporting.certificates import facts, radius_rows
from robustvit.reporting.formats import print_rows


def run(argv: list[str]) -> None:
    special: Special = {
        "--dry-run": {"action": "store_true", "help": "Check the request and say how long it would take."}
    }
    try:
        certificate = call_with_flags(certify_into, argv, "certify", special)
    except Estimated as estimate:
        print(estimate)
        return
    lines = facts(certificate)
    for name, words in lines.items():
        print(f"{name:<{max(map(len, lines))}}  {words}")
    print_rows(*radius_rows(certificate))
    for warning in certificate.warnings:
        print(f"Warning: {warning}")
