"""Suite adaptive against a reference attack: the passes and time that each spends, and the images that each breaks."""

import hashlib
import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from robustvit.bench.sparse_rs import authors_attack
from robustvit.config.bundle import BUNDLE
from robustvit.config.settings import Settings
from robustvit.errors import require_range
from robustvit.evaluation.choices import DataChoice, EvaluationRequest
from robustvit.evaluation.protocol import Precision
from robustvit.evaluation.request import evaluation_for
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.results.report import Report
from robustvit.results.rows import Row
from robustvit.results.store import read_rows
from robustvit.threats import KINDS, Norm, Patch
from robustvit.threats.fraction import Fraction


def run(
    checkpoints: list[str] | None = None,
    data: DataChoice = DataChoice(),  # noqa: B008 (frozen)
    samples: int = 500,
    eps: Fraction | None = None,
    norm: Norm | None = None,
    seed: int = 0,
    batch_size: int = 250,
    device: str | None = None,
    precision: Precision = "auto",
    cache: str = "runs/autoattack",
    rounds: int = 5,
) -> list[dict[str, Any]]:
    """Compare suite adaptive with AutoAttack, or under a patch Sparse-RS. A ratio is their passes over ours.

    Args:
        checkpoints: Checkpoints or run folders, such as [runs/a,runs/b]. Each makes one case.
            Default: a small ViT, trained here with PGD on the bundled digits.
        samples: Test images for each.
        eps: Default: each checkpoint's.
        norm: Default: each checkpoint's.
        seed: Seeds the sample and both attacks.
        batch_size: Images in one pass.
        device: cpu, cuda or cuda:N. Default: a GPU if there is one.
        precision: Of our search: auto, fp32 or bf16. The reference always runs in fp32.
        cache: Keeps the reference's verdicts and passes, by checkpoint hash, images and threat model. Its time is not
            kept, as only times that were taken side by side can be compared.
        rounds: How often our side is timed, before and after the reference. The mean counts. Once, if that is cached.
    """
    require_range("rounds", rounds, 1)
    home = Path(cache).expanduser()
    paths = [find_checkpoint(checkpoint) for checkpoint in checkpoints or [digits_run(home / "digits")]]
    shared: dict[str, Any] = {"data": data, "samples": samples, "eps": eps, "norm": norm, "seed": seed}
    shared |= {"batch_size": batch_size, "device": device}
    references = [_reference_suite(norm or read_checkpoint(path).threat.norm) for path in paths]
    cases = zip(paths, references, strict=True)
    return [_compare(path, suite, shared, precision, home, rounds) for path, suite in cases]


def _reference_suite(norm: str) -> str:
    if KINDS[norm] is not Patch:
        return "autoattack"
    authors_attack()
    return str(BUNDLE / "configs/suites/peers/sparse_rs.yaml")


def digits_run(folder: Path) -> str:
    """A run that is kept beside its verdicts, and so trained only once."""
    # Imported here, as Lightning is slow to load and given checkpoints do not need it.
    from robustvit.training.config import read_config
    from robustvit.training.run import fit

    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        settings = Settings(
            [BUNDLE / "configs/demo.yaml"], [("objective", {"class_path": "pgd", "eps": 0.1, "steps": 5})]
        )
        with TemporaryDirectory(dir=folder.parent) as scratch:
            fit(read_config(settings), Path(scratch, "run")).rename(folder)
    return str(folder)


def _timed(checkpoint: Path, out: str | Path, **flags: Any) -> tuple[Report, float]:
    """Loading and drawing take either side a few seconds, which are left out."""
    with evaluation_for(EvaluationRequest(checkpoint, out, **flags)) as job:
        return job.run(Path(out)), job.seconds


def _compare(
    checkpoint: Path, suite: str, shared: dict[str, Any], precision: Precision, cache: Path, rounds: int
) -> dict[str, Any]:
    our_seconds: list[float] = []

    def run_ours() -> tuple[Report, list[Row]]:
        with TemporaryDirectory() as scratch:
            report, seconds = _timed(checkpoint, scratch, suite="adaptive", precision=precision, **shared)
            our_seconds.append(seconds)
            return report, list(read_rows(Path(scratch)))

    ours, our_rows = run_ours()
    identity = [ours.source["checkpoint_sha256"], ours.source["sample_sha256"], str(ours.threat), ours.seed]
    folder = cache / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    # A finished evaluation is read back, and an interrupted one goes on.
    was_begun = folder.exists()
    repeats = 0 if was_begun else rounds - 1
    for _ in range(repeats // 2):
        run_ours()
    reference, reference_seconds = _timed(checkpoint, folder, suite=suite, precision="fp32", **shared)
    for _ in range(repeats - repeats // 2):
        run_ours()
    gaps = [(row.robust or 0) - (other.robust or 0) for row, other in zip(our_rows, read_rows(folder), strict=True)]
    return {
        "name": str(checkpoint),
        "ratio": reference.passes / ours.passes,
        "model": ours.source["model"],
        "checkpoint_sha256": ours.source["checkpoint_sha256"],
        "threat": str(ours.threat),
        "samples": ours.samples,
        "clean_accuracy": ours.clean_accuracy,
        "adaptive_accuracy": ours.robust_accuracy,
        "reference_accuracy": reference.robust_accuracy,
        "points_above_reference": round(100 * sum(gaps) / len(gaps), 4),
        "broken_by_reference_alone": sum(gap > 0.5 for gap in gaps),
        "broken_by_adaptive_alone": sum(gap < -0.5 for gap in gaps),
        "adaptive_passes": ours.passes,
        "reference_passes": reference.passes,
        "precision": precision,
        "adaptive_seconds": fmean(our_seconds),
        "adaptive_seconds_by_round": our_seconds,
        "reference_seconds": None if was_begun else reference_seconds,
        "time_ratio": None if was_begun else reference_seconds / fmean(our_seconds),
        "warnings": ours.warnings,
    }
