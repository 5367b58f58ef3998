"""robustvit predict"""

import os
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from robustvit.config.parser import call_with_flags
from robustvit.data.images import ATTENTION_SUFFIX
from robustvit.errors import InputError
from robustvit.evaluation.choices import OwnClass
from robustvit.export.framing import Framing, as_picture
from robustvit.export.labels import readable
from robustvit.files import atomic_path
from robustvit.imaging.decoding import image_header, open_image
from robustvit.models.attention_maps import logits_and_attention_map, require_attention_map
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint

PICTURE_SIDE = 384


def run(argv: list[str]) -> None:
    call_with_flags(predict, argv, "predict", {"images": {"nargs": "+", "help": "Image files."}})


@torch.no_grad()
def predict(images: list[str], checkpoint: str, attention: str | None = None, model: OwnClass = OwnClass()) -> None:  # noqa: B008
    """Print each image's three likeliest classes, with their probabilities.

    Args:
        checkpoint: A checkpoint, or the folder of a run.
        attention: A folder for a picture of each image beside its attention map.
    """
    stored = read_checkpoint(find_checkpoint(checkpoint))
    network, frame, paths = model.holding(stored), Framing.of(stored), [Path(image).expanduser() for image in images]
    if attention:
        require_attention_map(network)
    for path in paths:
        with image_header(path):
            pass
    pictures = _picture_paths(Path(attention).expanduser(), paths) if attention else []

    names = readable(stored.spec.class_names)
    for number, path in enumerate(paths):
        image = frame.shaped(open_image(path), shape) if (shape := stored.spec.shape) else frame(open_image(path))
        if pictures:
            logits, heat = logits_and_attention_map(network, image)
            with atomic_path(pictures[number]) as scratch:
                _picture(image, heat).save(scratch)
        else:
            logits = network(image)
        shares, classes = logits[0].softmax(0).topk(min(3, logits.shape[1]))
        guesses = (f"{names[index]} {share:.1%}" for index, share in zip(classes, shares, strict=True))
        # A file's name need not be valid text, and printing it as it is would fail.
        print(os.fsencode(path).decode(errors="backslashreplace"), *guesses, sep="\t", flush=True)


def _picture_paths(folder: Path, images: list[Path]) -> list[Path]:
    """Named after the images, and numbered too if any two of those share a name."""
    stems = [image.stem for image in images]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    pictures = [folder / f"{stem}{ATTENTION_SUFFIX}" for stem in stems]
    if taken := [picture for picture in pictures if picture.exists()]:
        raise InputError(f"{taken[0]} already exists: choose another folder for --attention")
    folder.mkdir(parents=True, exist_ok=True)
    return pictures


def _picture(image: Tensor, heat: Tensor) -> Image.Image:
    """What the model saw, and beside it the app's glow: blue where attention is weakest, orange where strongest."""
    seen = F.interpolate(image, PICTURE_SIDE, mode="nearest-exact")[0]
    heat = F.interpolate(heat[None], PICTURE_SIDE, mode="bilinear")[0]
    heat = (heat - heat.min()) / (1 - heat.min()).clamp_min(1e-6)
    cold, hot = torch.tensor([[10, 20, 90], [255, 150, 30]]).view(2, 3, 1, 1) / 255
    return as_picture(torch.cat([seen, seen.lerp(cold.lerp(hot, heat), 0.45)], dim=2))
