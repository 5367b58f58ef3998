"""Turning an evaluation's worst examples into PNGs, and judging the model on those very files."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong
from robustvit.attacks.rounding import eight_bit_examples
from robustvit.errors import InputError
from robustvit.evaluation.decisions import aimed
from robustvit.evaluation.oracle import Oracle
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.victim import Victim
from robustvit.results.adversarial import Entry, PngFolder, file_name
from robustvit.results.rows import Row
from robustvit.seeding import seeded


def require_savable(protocol: Protocol, channels: int, multi_label: bool) -> None:
    if multi_label:
        raise InputError("save_adversarial names each file by its class: with many labels, read report.adversarial")
    if not protocol.suite.attacks:
        raise InputError(f"suite {protocol.suite.name} has no attacks, so it has no adversarial examples to save")
    if channels not in (1, 3):
        raise InputError(f"save_adversarial writes grey or RGB PNGs, and these images have {channels} channels")


def unsaved(pngs: PngFolder, chunk: range, rows: Sequence[Row]) -> dict[int, Row]:
    """By position, those that were right until attacked, on most draws, and that `pngs` lacks."""
    pairs = zip(chunk, rows, strict=True)
    return {at: row for at, row in pairs if row.clean > 0.5 > (row.robust or 0) and at not in pngs.entries}


def make_pngs(
    victim: Victim,
    protocol: Protocol,
    rows: dict[int, Row],
    images: Tensor,
    labels: Tensor,
    worst: Tensor,
    names: Sequence[str],
) -> list[tuple[Entry, bytes]]:
    """The tensors go with `rows`, and the protocol's threat is that of the whole set."""
    names = names or list(map(str, range(victim.classes)))
    if isinstance(victim, Oracle):
        # These very pixels were judged, and asking again would spend queries.
        pairs = zip(rows.items(), worst, strict=True)
        return [
            (_entry(at, row, names, row.prediction, row.distance), _encoded(example)) for (at, row), example in pairs
        ]
    draws, positions, made = protocol.suite.draws if victim.random else 1, list(rows), []
    victim, protocol, images, labels = aimed(victim, protocol, images, labels)
    victim.progress.stage("saving PNGs")
    for first in range(0, len(rows), victim.batch_size):
        batch = slice(first, first + victim.batch_size)
        clean, truth, examples = (each[batch].to(victim.device) for each in (images, labels, worst))
        threat = protocol.threat.of(torch.tensor(positions[batch]))
        with seeded(protocol.seed):
            found, distances, moved = eight_bit_examples(victim, clean, truth, examples, threat, draws)
            files = [_encoded(each) for each in found]
            logits = victim.draw(torch.stack([_decoded(file) for file in files]).to(victim.device), draws)
        fools = clearly_wrong(logits, truth).double().mean(0) > 0.5
        figures = (each.tolist() for each in (fools, logits.argmax(2).cpu().mode(0).values, distances, moved))
        for at, file, is_fooled, answer, distance, is_moved in zip(positions[batch], files, *figures, strict=True):
            saved = _entry(
                at, rows[at], names, answer if protocol.target is None else protocol.target, distance, is_moved
            )
            made.append((saved if is_fooled else Entry(at, rows[at].id, names[rows[at].label]), file))
    return made


def _entry(at: int, row: Row, names: Sequence[str], answer: int, distance: float, is_moved: bool = False) -> Entry:
    label = names[row.label]
    return Entry(at, row.id, label, file_name(at, label, row.id), names[answer], distance, is_moved)


def _encoded(image: Tensor) -> bytes:
    pixels = image.mul(255).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy()
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def _decoded(png: bytes) -> Tensor:
    with Image.open(io.BytesIO(png)) as picture:
        return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1).contiguous() / 255
