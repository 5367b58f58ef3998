"""`robustvit certify`: prove radii for the smoothed model, and print the certificate."""

import logging

from robustvit.config.flags import call_with_flags
from robustvit.evaluation.choices import CertificationRequest
from robustvit.files import fresh_folder

log = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    request = call_with_flags(CertificationRequest, argv, "certify")
    # Slow to import, and --help needs neither.
    from robustvit.evaluation.request import certification_for
    from robustvit.reporting.terminal import print_certificate

    with certification_for(request) as job:
        estimate = job.estimate(request.folder)
        if request.dry_run:
            print(estimate)
            return
        log.info(estimate)
        certificate = job.run(request.folder or fresh_folder(request.verb))
    print_certificate(certificate)
