"""The image classifiers of Hugging Face's transformers, as `hf:NAME` or `hf:FOLDER`. A model's own code never runs."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from timm.data import ImageNetInfo
from torch import nn

from robustvit.errors import InputError
from robustvit.models.classifier import Classifier
from robustvit.models.sources.base import FolderSource, as_class_names, folder_in, hub_address, reading
from robustvit.models.spec import FLOORED, WHOLE, Crop, ModelSpec, unnamed_classes
from robustvit.models.weight_files import Weights, some_keys

if TYPE_CHECKING:
    from robustvit.models.build import ModelConfig

# The first three let their config choose other code to load, and the rest take more than a batch of pixels.
_UNSERVED = ("timm_wrapper", "dinat", "shieldgemma2", "imagegpt", "perceiver", "siglip2")
# What a config holds beside the network's form.
_NOT_FORM = ("id2label", "label2id", "dtype", "torch_dtype", "transformers_version", "problem_type", "return_dict")
# The two greys of a test card, far enough from black and white that no filter's overshoot is clipped.
_DARK, _LIGHT = 64, 192


class Transformers(FolderSource):
    library, folder_prefix, description = "transformers", "hf:", ("config.json", "preprocessor_config.json")

    def check(self, name: str) -> None:
        if find_spec("transformers") is None:
            raise InputError(f"{name} needs transformers: pip install 'robustvit[hf]'")

    def published(self, name: str) -> ModelSpec:
        with self.library_for(name) as transformers, reading(name):
            stored = _stored_config(transformers, name)
            config = _config(transformers, stored, ())
            if getattr(config, "num_channels", 3) != 3:
                raise InputError(f"{name} does not take RGB: load it with transformers, and give it to robustvit.wrap")
            if folder_in(name).is_dir() and not any(folder_in(name).glob("*processor_config.json")):
                raise InputError(f"{name} does not say how to prepare images: save its image processor there too")
            processor = transformers.AutoImageProcessor.from_pretrained(_place(name), trust_remote_code=False)
            form = {key: value for key, value in stored.items() if key not in _NOT_FORM and not key.startswith("_")}
            return ModelSpec(name, _class_names(stored), arguments=form, **_measured(processor, name))

    def adapted(self, config: "ModelConfig", loader_size: int) -> ModelSpec:
        spec = super().adapted(config, loader_size)
        with self.library_for(spec.name) as transformers:
            known = _form_keys(transformers.AutoConfig.for_model(spec.arguments["model_type"]))
        if strangers := config.arguments.keys() - known:
            raise InputError(f"the config of {spec.name} has no {min(strangers)}: see model.arguments")
        return spec

    def weights(self, name: str) -> Weights:
        with self.library_for(name) as transformers:
            stored = _stored_config(transformers, name)
            config = _config(transformers, stored, _class_names(stored) or unnamed_classes(2))
            model, notes = transformers.AutoModelForImageClassification.from_pretrained(
                _place(name), config=config, dtype="float32", trust_remote_code=False, output_loading_info=True
            )
        return {key: value for key, value in model.state_dict().items() if key not in notes["missing_keys"]}

    def repository(self, name: str) -> str | None:
        return None if folder_in(name).is_dir() else _place(name)

    def address(self, name: str) -> str | None:
        return (repository := self.repository(name)) and hub_address(repository)

    def network(self, spec: ModelSpec) -> nn.Module:
        with self.library_for(spec.name) as transformers:
            config = _config(transformers, spec.arguments, spec.class_names)
            return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)

    def head(self, network: Any) -> tuple[str, ...]:
        layers = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear))
        return tuple(name for name, _ in layers if re.match(r"(\w+_)?(classifier|head|fc)\b", name))

    def fitted(self, weights: Weights, spec: ModelSpec) -> Weights:
        """transformers' files name many layers differently from its classes, and it renames them as it loads."""
        network: Any = self.network(spec)
        with self.library_for(spec.name):
            model, notes = type(network).from_pretrained(
                None, config=network.config, state_dict=weights, dtype="float32", output_loading_info=True
            )
        if faults := sorted({*notes["missing_keys"], *notes["unexpected_keys"]}):
            raise ValueError(f"Missing or left over: {some_keys(faults)}")
        return model.state_dict()

    def relabel(self, network: Any, class_names: tuple[str, ...]) -> None:
        network.num_labels = len(class_names)
        network.config.update(labels_of(class_names))

    def save(self, classifier: Classifier, folder: Path, kept_share: float) -> None:
        spec, imagenet = classifier.spec, ImageNetInfo()
        network: Any = classifier.backbone
        if list(spec.class_names) == imagenet.label_names():
            self.relabel(network, tuple(imagenet.label_descriptions()))
        with self.library_for(spec.name) as transformers:
            network.save_pretrained(folder)
            # Whatever the model: these two can frame a photo as training did.
            kind = (
                transformers.BitImageProcessor if spec.channel_order == "rgb" else transformers.MobileViTImageProcessor
            )
            square = {"height": spec.image_size, "width": spec.image_size}
            kind(
                size=square if spec.crop == WHOLE else {"shortest_edge": round(spec.image_size / kept_share)},
                crop_size=square,
                resample=Image.Resampling.BILINEAR,
                image_mean=list(spec.mean),
                image_std=list(spec.std),
            ).save_pretrained(folder)

    @contextmanager
    def library_for(self, name: str) -> Iterator[Any]:
        """transformers, without its advice on heads, which are dealt with here."""
        self.check(name)
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        try:
            yield transformers
        finally:
            transformers.logging.set_verbosity(verbosity)


def labels_of(class_names: tuple[str, ...]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(class_names)), "label2id": {name: at for at, name in enumerate(class_names)}}


def _place(name: str) -> str:
    """A path that is mistyped must not be sent to the hub as a name."""
    text, folder = name.removeprefix("hf:"), folder_in(name)
    if folder.is_dir():
        return str(folder)
    is_path = text.startswith((".", "~", "/")) or text.count("/") > 1 or ("/" in text and folder.parent.is_dir())
    if is_path or folder.exists():
        raise InputError(f"{folder} is no folder: hf: takes one that save_pretrained wrote, or a name on the hub")
    return text


def _stored_config(transformers: Any, name: str) -> dict[str, Any]:
    stored: dict[str, Any] = transformers.PretrainedConfig.get_config_dict(_place(name))[0]
    if "pretrained_cfg" in stored:
        prefix = "local-dir" if folder_in(name).is_dir() else "hf-hub"
        raise InputError(f"{name} is one of timm's models: give it as {prefix}:{name.removeprefix('hf:')}")
    if "model_type" not in stored:
        raise InputError(f"{name} has no config.json with a model_type, as save_pretrained writes for a whole model")
    return stored


def _config(transformers: Any, stored: dict[str, Any], class_names: tuple[str, ...]) -> Any:
    """Of the settings that the model type defines alone. Others, such as auto_map, could name code to fetch."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES as SERVED

    if (kind := stored.get("model_type")) not in SERVED or kind in _UNSERVED:
        raise InputError(
            f"hf: serves the image classifiers built into transformers, and not {kind!r}: "
            "build that in a function, and give it as --model.factory"
        )
    form = _form(stored, transformers.AutoConfig.for_model(kind))
    # Where a type has several classifiers, transformers picks by this list, and fails if there is none.
    form["architectures"] = form.get("architectures") or []
    return transformers.AutoConfig.for_model(**form | {"model_type": kind}, **labels_of(class_names))


def _form_keys(default: Any) -> set[str]:
    return {key for key in default.to_dict() if key not in _NOT_FORM and not key.startswith("_")}


def _form(stored: dict[str, Any], default: Any) -> dict[str, Any]:
    form = {key: stored[key] for key in _form_keys(default) & stored.keys()}
    return form | {key: _form(form[key], getattr(default, key)) for key in default.sub_configs if form.get(key)}


def _class_names(stored: dict[str, Any]) -> tuple[str, ...]:
    if not any("Classification" in name for name in stored.get("architectures") or ["Classification"]):
        return ()
    # transformers stores no names for two classes that have none.
    labels = stored.get("id2label") or {at: f"LABEL_{at}" for at in range(stored.get("num_labels", 2))}
    names = as_class_names([labels[key] for key in sorted(labels, key=int)])
    return unnamed_classes(len(names)) if all(name.startswith("LABEL_") for name in names) else names


def _measured(processor: Any, name: str) -> dict[str, Any]:
    """A processor's size, scaling and crop, from what it makes of test cards. Each class spells them differently."""

    def prepared(card: np.ndarray) -> np.ndarray:
        pixels = processor(Image.fromarray(card.astype(np.uint8)), return_tensors="pt")["pixel_values"]
        return pixels[0].double().numpy()

    black, white, red = (prepared(np.full((64, 64, 3), colour)) for colour in (0, 255, (255, 0, 0)))
    _, size, width = black.shape
    if width != size or not getattr(processor, "do_resize", True):
        raise InputError(f"{name} takes no square of one size: load it yourself, and give it to robustvit.wrap")
    std = 1 / (white - black)[:, size // 2, size // 2]
    mean = -black[:, size // 2, size // 2] * std

    # The card is twice as wide as high, and a light box covers half of its height and a quarter of its width.
    card = np.full((1024, 2048, 3), _DARK)
    card[256:768, 768:1280] = _LIGHT
    box = ((prepared(card)[1] * std[1] + mean[1]) * 255 - _DARK) / (_LIGHT - _DARK)
    high, wide = box[:, len(box[0]) // 2].sum(), box[len(box) // 2].sum()
    filter_name = {0: "nearest", 3: "bicubic", 1: "lanczos"}.get(getattr(processor, "resample", 2), "bilinear")
    # Rounded down, so that timm's transform comes back to the same number of pixels.
    fraction = math.floor(1e4 * size / round(2 * high)) / 1e4
    means, stds = (tuple(float(f"{each:.5g}") for each in values) for values in (mean.round(6) + 0.0, std))
    crop = Crop(fraction, filter_name, ("center" if wide > 0.75 * high else "squash") + FLOORED, means)
    order = "rgb" if (red - black)[0].any() else "bgr"
    return {"image_size": size, "channel_order": order, "crop": crop, "mean": means, "std": stds}
