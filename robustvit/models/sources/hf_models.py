"""The classifiers and encoders of transformers, as `hf:NAME` or `hf:FOLDER`. A model's own code never runs."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from robustvit.data.known import imagenet_info
from robustvit.errors import InputError
from robustvit.models.class_names import published_classes
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.sources.base import FolderSource, Texts, folder_in, hub_address, make_spec, reading
from robustvit.models.sources.hf_encoders import ImageTower, embed_with
from robustvit.models.sources.hf_processors import probe_processor
from robustvit.models.spec import ModelSpec, unnamed_classes
from robustvit.models.weight_files import Weights, some_keys

# The first three let their config choose other code to load, and the rest take more than a batch of pixels.
_UNSUPPORTED = ("timm_wrapper", "dinat", "shieldgemma2", "imagegpt", "perceiver", "siglip2")
# What a config holds beside the network's architecture.
_METADATA = ("id2label", "label2id", "dtype", "torch_dtype", "transformers_version", "problem_type", "return_dict")
# These have no classifier in transformers.
_ENCODERS = ("dinov3_vit", "dinov3_convnext")


class Transformers(FolderSource):
    library, prefixes = "transformers", ("hf:",)
    folder_prefix, config_files = "hf:", ("config.json", "preprocessor_config.json")

    def check_name(self, name: str) -> None:
        _require_transformers(name)

    def pretrained_spec(self, name: str) -> ModelSpec:
        with _quiet_transformers(name) as transformers, reading(name):
            stored = _stored_config(transformers, name)
            config = _config(transformers, stored, ())
            if getattr(config, "num_channels", 3) != 3:
                raise InputError(f"{name} does not take RGB: load it with transformers, and give it to robustvit.wrap")
            if folder_in(name).is_dir() and not any(folder_in(name).glob("*processor_config.json")):
                raise InputError(f"{name} does not say how to prepare images: save its image processor there too")
            processor = transformers.AutoImageProcessor.from_pretrained(_name_or_path(name), trust_remote_code=False)
            labels, preprocess = _labels(stored), probe_processor(processor, name)
            return make_spec(name, preprocess, published_classes(labels), len(labels), arguments=_architecture(stored))

    def configured_spec(self, config: ModelConfig, loader_size: int) -> ModelSpec:
        spec = super().configured_spec(config, loader_size)
        with _quiet_transformers(spec.name) as transformers:
            known = _architecture(transformers.AutoConfig.for_model(spec.arguments["model_type"]).to_dict())
        if unknown := config.arguments.keys() - known.keys():
            raise InputError(f"the config of {spec.name} has no {min(unknown)}: see model.arguments")
        return spec

    def resized_spec(self, spec: ModelSpec, side: int) -> ModelSpec:
        """Many models take any size as they are. The others get it in their config, and a new position table."""
        spec = super().resized_spec(spec, side)
        try:
            with torch.device("meta"):
                self.create(replace(spec, card=spec.card.with_classes((), 2, "default")))(torch.empty(2, 3, side, side))
        except (ValueError, RuntimeError):
            is_nested = "vision_config" in spec.arguments
            vision = spec.arguments.get("vision_config", {}) | {"image_size": side}
            return replace(spec, arguments=spec.arguments | ({"vision_config": vision} if is_nested else vision))
        return spec

    def pretrained_weights(self, name: str) -> Weights:
        with _quiet_transformers(name) as transformers:
            stored = _stored_config(transformers, name)
            config = _config(transformers, stored, _labels(stored) or unnamed_classes(2))
            model, notes = transformers.AutoModelForImageClassification.from_pretrained(
                _name_or_path(name), config=config, dtype="float32", trust_remote_code=False, output_loading_info=True
            )
        return {key: value for key, value in model.state_dict().items() if key not in notes["missing_keys"]}

    def repository(self, name: str) -> str | None:
        return None if folder_in(name).is_dir() else _name_or_path(name)

    def download_url(self, name: str) -> str | None:
        repository = self.repository(name)
        return hub_address(repository) if repository else None

    def create(self, spec: ModelSpec) -> nn.Module:
        with _quiet_transformers(spec.name) as transformers:
            config = _config(transformers, spec.arguments, spec.output_names)
            return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)

    def create_encoder(self, spec: ModelSpec) -> nn.Module:
        with _quiet_transformers(spec.name) as transformers:
            config = _config(transformers, spec.arguments, ())
            return ImageTower(transformers.AutoModel.from_config(config, trust_remote_code=False))

    def pretrained_encoder(self, spec: ModelSpec, texts: Sequence[str] = ()) -> tuple[nn.Module, Texts | None]:
        with _quiet_transformers(spec.name) as transformers:
            model, missing = _published_base(transformers, spec.name)
            embedded = None
            if texts:
                place = _name_or_path(spec.name)
                embedded = embed_with(
                    model, transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False), texts
                )
        tower = ImageTower(model)
        if absent := missing & model.state_dict().keys():
            raise InputError(f"{spec.name} lacks some of its encoder's weights: {some_keys(sorted(absent))}")
        return tower, embedded

    def has_text_tower(self, name: str) -> bool:
        with _quiet_transformers(name) as transformers, reading(name):
            stored = _stored_config(transformers, name)
        return "text_config" in stored and not _labels(stored)

    def head_names(self, network: Any) -> tuple[str, ...]:
        layers = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear))
        return tuple(name for name, _ in layers if re.match(r"(\w+_)?(classifier|head|fc)\b", name))

    def convert_weights(self, weights: Weights, spec: ModelSpec) -> Weights:
        """transformers' files name many layers differently from its classes, and it renames them as it loads."""
        network: Any = self.create(spec)
        tables = {
            key: own for key, own in network.state_dict().items() if "position_embedding" in key and key in weights
        }
        weights = weights | {key: _resampled(weights[key], own.shape) for key, own in tables.items()}
        with _quiet_transformers(spec.name):
            model, notes = type(network).from_pretrained(
                None, config=network.config, state_dict=weights, dtype="float32", output_loading_info=True
            )
        if faults := sorted({*notes["missing_keys"], *notes["unexpected_keys"]}):
            raise ValueError(f"Missing or left over: {some_keys(faults)}")
        return model.state_dict()

    def set_classes(self, network: Any, spec: ModelSpec) -> None:
        network.num_labels = spec.card.output_count
        network.config.update(_label_maps(spec.output_names))

    def save(self, classifier: Classifier, folder: Path) -> None:
        spec, preprocess, imagenet = classifier.spec, classifier.card.preprocess, imagenet_info("imagenet-1k")
        network: Any = classifier.backbone
        if list(spec.class_names) == imagenet.label_names():
            network.config.update(_label_maps(list(imagenet.label_descriptions())))
        with _quiet_transformers(spec.name) as transformers:
            network.save_pretrained(folder)
            # Whatever the model: these two can frame a photo as training did.
            is_rgb = preprocess.channel_order == "rgb"
            kind = transformers.BitImageProcessor if is_rgb else transformers.MobileViTImageProcessor
            side = round(spec.image_size / preprocess.crop_fraction)
            kind(
                size={"height": side, "width": side} if preprocess.crop_mode == "squash" else {"shortest_edge": side},
                crop_size={"height": spec.image_size, "width": spec.image_size},
                resample=Image.Resampling[preprocess.interpolation.upper()],
                image_mean=list(preprocess.mean),
                image_std=list(preprocess.std),
            ).save_pretrained(folder)

    def save_encoder(self, name: str, encoder: Any, folder: Path) -> None:
        with _quiet_transformers(name) as transformers:
            model, missing = _published_base(transformers, name)
            model.load_state_dict(encoder.model.state_dict(), strict=False)
            weights = {key: value for key, value in model.state_dict().items() if key not in missing}
            model.save_pretrained(folder, state_dict=weights)
            kind = transformers.AutoProcessor if self.has_text_tower(name) else transformers.AutoImageProcessor
            kind.from_pretrained(_name_or_path(name), trust_remote_code=False).save_pretrained(folder)


SOURCE = Transformers()


def _require_transformers(name: str) -> None:
    if find_spec("transformers") is None:
        raise InputError(f"{name} needs transformers: pip install 'robustvit[hf]'")


@contextmanager
def _quiet_transformers(name: str) -> Iterator[Any]:
    """The library, without its warnings about heads, which are dealt with here."""
    _require_transformers(name)
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)


def _published_base(transformers: Any, name: str) -> tuple[Any, set[str]]:
    """The model with no classifier, and the keys that its files lack."""
    config = _config(transformers, _stored_config(transformers, name), ())
    model, notes = transformers.AutoModel.from_pretrained(
        _name_or_path(name), config=config, dtype="float32", trust_remote_code=False, output_loading_info=True
    )
    return model, set(notes["missing_keys"])


def _label_maps(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}}


def _resampled(table: Tensor, shape: torch.Size) -> Tensor:
    """A table of positions (..., tokens, width) for another square of patches. Class tokens keep their rows."""
    if table.shape == shape:
        return table
    prefix = table.shape[-2] - math.isqrt(table.shape[-2]) ** 2
    side = math.isqrt(shape[-2] - prefix)
    rows = table.reshape(1, -1, shape[-1])
    return resample_abs_pos_embed(rows, [side, side], num_prefix_tokens=prefix, antialias=False).reshape(shape)


def _name_or_path(name: str) -> str:
    """A path that is mistyped must not be sent to the hub as a name."""
    text, folder = name.removeprefix("hf:"), folder_in(name)
    if folder.is_dir():
        return str(folder)
    is_path = text.startswith((".", "~", "/")) or text.count("/") > 1 or ("/" in text and folder.parent.is_dir())
    if is_path or folder.exists():
        raise InputError(f"{folder} is no folder: hf: takes one that save_pretrained wrote, or a name on the hub")
    return text


def _stored_config(transformers: Any, name: str) -> dict[str, Any]:
    stored: dict[str, Any] = transformers.PretrainedConfig.get_config_dict(_name_or_path(name))[0]
    if "pretrained_cfg" in stored:
        prefix = "local-dir" if folder_in(name).is_dir() else "hf-hub"
        raise InputError(f"{name} is one of timm's models: give it as {prefix}:{name.removeprefix('hf:')}")
    if "model_type" not in stored:
        raise InputError(f"{name} has no config.json with a model_type, as save_pretrained writes for a whole model")
    return stored


def _config(transformers: Any, stored: dict[str, Any], class_names: Sequence[str]) -> Any:
    """Of the settings that the model type defines alone. Others, such as auto_map, could name code to fetch."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES as SUPPORTED

    if (kind := stored.get("model_type")) not in (*SUPPORTED, *_ENCODERS) or kind in _UNSUPPORTED:
        raise InputError(
            f"hf: serves the image models built into transformers, and not {kind!r}: "
            "build that in a function, and give it as --model.factory"
        )
    settings = _known_settings(stored, transformers.AutoConfig.for_model(kind))
    # Where a type has several classifiers, transformers picks by this list, and fails if there is none.
    settings["architectures"] = settings.get("architectures") or []
    return transformers.AutoConfig.for_model(**settings | {"model_type": kind}, **_label_maps(class_names))


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _METADATA and not key.startswith("_")}


def _known_settings(stored: dict[str, Any], default: Any) -> dict[str, Any]:
    known = {key: stored[key] for key in _architecture(default.to_dict()) if key in stored}
    nested = (key for key in default.sub_configs if known.get(key))
    return known | {key: _known_settings(known[key], getattr(default, key)) for key in nested}


def _labels(stored: dict[str, Any]) -> list[str]:
    """One for each output."""
    if not any("Classification" in name for name in stored.get("architectures") or ["Classification"]):
        return []
    # transformers stores no names for two classes that have none.
    labels = stored.get("id2label") or {at: f"LABEL_{at}" for at in range(stored.get("num_labels", 2))}
    return [str(labels[key]) for key in sorted(labels, key=int)]
