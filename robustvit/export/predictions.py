"""A model's answers for image files, which it is shown as its card says. The app's panel.js does the same."""

from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from robustvit.data.directories import ATTENTION_SUFFIX
from robustvit.errors import InputError
from robustvit.evaluation.choices import OwnClass
from robustvit.export.display import as_picture, readable
from robustvit.files import atomic_path
from robustvit.imaging.decoding import JPEG_FORMATS, image_header
from robustvit.models.attention_maps import logits_and_attention_map, require_attention_map
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.models.classifier import Classifier, require_head
from robustvit.models.loading import is_onnx, load

PICTURE_SIDE = 384


def open_for_prediction(checkpoint: str, own: OwnClass) -> Classifier:
    if not is_onnx(checkpoint):
        require_head(trained := own.holding(read_checkpoint(find_checkpoint(checkpoint))))
        return trained
    model = load(checkpoint)
    assert isinstance(model, Classifier)
    if model.card.origin("framing") == "default":
        raise InputError(f"{checkpoint} does not record how its photos are framed: give the run that it came from")
    return model


@torch.no_grad()
def top_three(model: Classifier, paths: list[Path], attention: Path | None) -> Iterator[list[tuple[str, float]]]:
    """Each file's likeliest classes and their probabilities. The folder `attention` gets a picture for each file."""
    if attention:
        require_attention_map(model)
    preprocess, names = model.card.preprocess, readable(model.spec.class_names)
    # A file that is no image is refused here, before any answer.
    jpegs = [_is_jpeg(path) for path in paths]
    pictures = _picture_paths(attention, paths) if attention else []
    for number, path in enumerate(paths):
        photo = preprocess.open(path)
        # An attack is saved at the size at which it was made, and never as a JPEG. Resampling would blunt it.
        is_framed = (photo.height, photo.width) == preprocess.size and not jpegs[number]
        image = torch.from_numpy(preprocess.pixels(photo, framed=is_framed))[None]
        if pictures:
            logits, heat = logits_and_attention_map(model, image)
            with atomic_path(pictures[number]) as scratch:
                _picture(image, heat).save(scratch)
        else:
            logits = model(image)
        if model.card.multi_label:
            shares, classes = logits[0].sigmoid().topk(max(min(3, logits.shape[1]), int((logits > 0).sum())))
        else:
            shares, classes = logits[0].softmax(0).topk(min(3, logits.shape[1]))
        yield [(names[index], float(share)) for index, share in zip(classes, shares, strict=True)]


def _is_jpeg(path: Path) -> bool:
    with image_header(path) as file:
        return file.format in JPEG_FORMATS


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
    seen = F.interpolate(image, PICTURE_SIDE, mode="nearest-exact")[0].expand(3, -1, -1)
    heat = F.interpolate(heat[None], PICTURE_SIDE, mode="bilinear")[0]
    heat = (heat - heat.min()) / (1 - heat.min()).clamp_min(1e-6)
    cold, hot = torch.tensor([[10, 20, 90], [255, 150, 30]]).view(2, 3, 1, 1) / 255
    return as_picture(torch.cat([seen, seen.lerp(cold.lerp(hot, heat), 0.45)], dim=2))
