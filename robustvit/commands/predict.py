"""`robustvit predict`: a model's answers for image files."""

import os
from pathlib import Path

from robustvit.config.flags import call_with_flags
from robustvit.evaluation.choices import OwnClass
from robustvit.text import printable


def run(argv: list[str]) -> None:
    call_with_flags(predict, argv, "predict")


def predict(
    images: list[str],
    /,
    checkpoint: str,
    attention: str | None = None,
    model: OwnClass = OwnClass(),  # noqa: B008 (frozen)
) -> None:
    """Print each image's three likeliest classes, with their probabilities.

    Args:
        images: Image files.
        checkpoint: A checkpoint, the folder of a run, or an ONNX file that `export` wrote.
        attention: A folder for a picture of each image beside its attention map.
    """
    from robustvit.export.predictions import open_for_prediction, top_three

    paths = [Path(image).expanduser() for image in images]
    answers = top_three(
        open_for_prediction(checkpoint, model), paths, Path(attention).expanduser() if attention else None
    )
    for path, answer in zip(paths, answers, strict=True):
        # A file's name need not be valid text.
        fields = [
            os.fsencode(path).decode(errors="backslashreplace"),
            *(f"{name} {share:.1%}" for name, share in answer),
        ]
        print(*map(printable, fields), sep="\t", flush=True)
