"""timm's models: by their own names, as `hf-hub:NAME`, or as `local-dir:FOLDER`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import timm
from timm.data import infer_imagenet_subset
from timm.models import PretrainedCfg, load_model_config_from_hf
from timm.models._hub import load_model_config_from_path, save_for_hf
from torch import Tensor, nn

from robustvit.data.known import imagenet_info
from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import Origin, Topic
from robustvit.models.class_names import published_classes
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.normalisation import checked_normalisation
from robustvit.models.sources.base import FolderSource, did_you_mean, folder_in, hub_address, make_spec, reading
from robustvit.models.spec import ModelSpec, unnamed_classes
from robustvit.models.weight_files import Weights

_PATCH_KERNEL = "patch_embed.proj.weight"
# Flags of train.py that change a network's answers and none of its keys, with their names in `create_model`.
_FLAGS_OF_THE_NETWORK = {"gp": "global_pool", "bn_eps": "bn_eps"}


class Timm(FolderSource):
    library, prefixes = "timm", ("hf-hub:", "local-dir:")
    folder_prefix, config_files = "local-dir:", ("config.json",)
    size_argument = "img_size"
    loading_arguments = frozenset(
        {"pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}
    )

    def accepts(self, name: str) -> bool:
        return super().accepts(name) or (":" not in name and timm.is_model(name))

    def check_name(self, name: str) -> None:
        if ":" not in name:
            timm_defaults(name)

    def pretrained_spec(self, name: str) -> ModelSpec:
        return _spec_and_record(name)[0]

    def configured_spec(self, config: ModelConfig, loader_size: int) -> ModelSpec:
        spec, record = _spec_and_record(config.name)
        sizes = {}
        if config.patch_size and str(record.first_conv).startswith("patch_embed"):
            sizes["patch_size"] = config.patch_size
        if config.window_size and _architecture(spec).startswith("swin"):
            sizes["window_size"] = config.window_size
        keeps_own_size = record.fixed_input_size and "patch_size" not in sizes | config.arguments
        if config.image_size or not keeps_own_size:
            spec = self.resized_spec(spec, config.image_size or loader_size)
        if spec.image_size % sizes.get("patch_size", 1):
            raise InputError(
                f"model.patch_size {config.patch_size} does not divide the model's {spec.image_size} px input"
            )
        spec = replace(spec, dropped_strides=config.dropped_strides, conv_stem=config.conv_stem)
        return replace(spec, arguments=spec.arguments | sizes | config.arguments)

    def spec_from_args(self, spec: ModelSpec, script_arguments: Mapping[str, Any]) -> ModelSpec:
        """From timm's train.py, which takes what it is not told from the record of the model that it was given."""
        if not script_arguments:
            return spec
        given = {key: value for key, value in script_arguments.items() if value}
        trained = str(given.get("model"))
        # Other scripts store arguments too, and may crop or normalise in ways that those do not show.
        is_timms = "mean" in script_arguments and ":" not in trained and timm.is_model(trained)
        record = timm_defaults(trained) if is_timms else _spec_and_record(spec.name)[1]
        record = _with_input(record, given.get("input_size") or given.get("img_size"), given.get("in_chans"))
        mean, std = checked_normalisation(given.get("mean", record.mean), given.get("std", record.std))
        crop = {key: given[key] for key in ("crop_pct", "crop_mode", "interpolation") if key in given}
        arguments = spec.arguments | given.get("model_kwargs", {})
        arguments |= {name: given[flag] for flag, name in _FLAGS_OF_THE_NETWORK.items() if flag in given}
        architecture = trained if is_timms else spec.architecture
        found = _from_record(spec.name, replace(record, mean=mean, std=std, **crop), architecture, arguments)
        keys: dict[Topic, str] = {"framing": "crop_pct", "normalisation": "mean"}
        origins: dict[Topic, Origin] = {topic: "file" for topic, key in keys.items() if is_timms or key in given}
        return replace(found, card=replace(found.card, origins={**spec.card.origins, **origins}))

    def pretrained_weights(self, name: str) -> Weights:
        return _published(name).state_dict()

    def repository(self, name: str) -> str | None:
        return name.removeprefix("hf-hub:") if name.startswith("hf-hub:") else None

    def download_url(self, name: str) -> str | None:
        record = PretrainedCfg(hf_hub_id=self.repository(name)) if ":" in name else timm_defaults(name)
        if record.hf_hub_id is None:
            return None
        repository = record.hf_hub_id.partition("@")[0]
        return hub_address(repository, [record.hf_hub_filename]) if record.hf_hub_filename else hub_address(repository)

    def create(self, spec: ModelSpec) -> nn.Module:
        timm_defaults(_architecture(spec))
        return timm.create_model(_architecture(spec), num_classes=spec.card.output_count, **spec.arguments)

    def head_names(self, network: Any) -> tuple[str, ...]:
        names = network.pretrained_cfg.get("classifier") or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def convert_weights(self, weights: Weights, spec: ModelSpec) -> Weights:
        """timm resizes the position tables."""
        # Told that the head fits, timm loads strictly.
        classes = spec.card.output_count
        overlay = {"state_dict": weights, "num_classes": classes, "label_offset": 0}
        fitted = timm.create_model(
            _architecture(spec), pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **spec.arguments
        ).state_dict()
        if _PATCH_KERNEL in weights and weights[_PATCH_KERNEL].shape[-1] % fitted[_PATCH_KERNEL].shape[-1] == 0:
            fitted[_PATCH_KERNEL] = _shrink_kernel(weights[_PATCH_KERNEL], fitted[_PATCH_KERNEL].shape[-1])
        return fitted

    def save(self, classifier: Classifier, folder: Path) -> None:
        spec, preprocess, side = classifier.spec, classifier.card.preprocess, classifier.spec.image_size
        if preprocess.channel_order != "rgb":
            raise InputError("timm's preprocessing cannot give BGR: use --format onnx or pt2")
        network: Any = classifier.backbone
        record = {key: value for key, value in network.pretrained_cfg.items() if not key.startswith("test_")}
        record |= {key: getattr(preprocess, key) for key in ("crop_mode", "interpolation", "mean", "std")}
        # Rounded down, as timm rounds the size down that it works out from this.
        crop_pct = math.floor(1e4 * side / round(side / preprocess.crop_fraction)) / 1e4
        network.pretrained_cfg = record | {"crop_pct": crop_pct, "input_size": spec.input_shape}
        labels = {"label_names": list(spec.output_names)}
        save_for_hf(network, str(folder), model_config=labels, model_args=spec.arguments, safe_serialization=True)

    def save_encoder(self, name: str, encoder: nn.Module, folder: Path) -> None:
        network = _published(name)
        network.load_state_dict(encoder.state_dict(), strict=False)
        save_for_hf(network, str(folder), model_args=self.pretrained_spec(name).arguments, safe_serialization=True)


SOURCE = Timm()


def timm_defaults(name: str) -> PretrainedCfg:
    """timm's record of a model's input and weights. Unknown names are refused."""
    if not timm.is_model(name):
        hint = did_you_mean(name.lower().replace("-", "_"), timm.list_models())
        raise InputError(f"timm has no model {name!r}{hint}")
    try:
        return timm.models.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weight tag {name!r}. It has: {', '.join(tags)}") from None


def _published(name: str) -> nn.Module:
    return timm.create_model(f"local-dir:{folder_in(name)}" if name.startswith("local-dir:") else name, pretrained=True)


def _shrink_kernel(kernel: Tensor, side: int) -> Tensor:
    """Sum blocks of a patch kernel, so that a small patch gives what its nearest-neighbour enlargement gave."""
    return kernel.unflatten(3, (side, -1)).unflatten(2, (side, -1)).sum((3, 5))


def _architecture(spec: ModelSpec) -> str:
    return spec.architecture or spec.name


def _spec_and_record(name: str) -> tuple[ModelSpec, PretrainedCfg]:
    with reading(name):
        record, architecture, arguments = _stored_record(name) if ":" in name else (timm_defaults(name), None, {})
        # timm leaves the record's size alone when it builds a model for another.
        record = _with_input(record, arguments.get("img_size"), arguments.get("in_chans"))
        return _from_record(name, record, architecture, arguments), record


def _with_input(record: PretrainedCfg, size: int | Sequence[int] | None, channels: int | None) -> PretrainedCfg:
    """`size` is a side, or ends with a height and a width."""
    shape = (size, size) if isinstance(size, int) else size or record.input_size
    own_channels = shape[-3] if len(shape) > 2 else record.input_size[0]
    return replace(record, input_size=(channels or own_channels, shape[-2], shape[-1]))


def _from_record(name: str, record: PretrainedCfg, architecture: str | None, arguments: dict[str, Any]) -> ModelSpec:
    channels, height, width = record.input_size
    side = max(height, width)
    framing: dict[str, Any] = {"crop_mode": record.crop_mode, "interpolation": record.interpolation}
    framing["crop_fraction"] = side / math.floor(side / record.crop_pct)
    preprocess = Preprocess(
        (height, width), channels=channels, mean=tuple(record.mean), std=tuple(record.std), **framing
    )
    if record.fixed_input_size:
        arguments = arguments | {"img_size": height if height == width else (height, width)}
    if channels != 3:
        arguments = arguments | {"in_chans": channels}
    outputs = record.num_classes or 0
    return make_spec(name, preprocess, _class_names(record), outputs, arguments=arguments, architecture=architecture)


def _stored_record(name: str) -> tuple[PretrainedCfg, str, dict[str, Any]]:
    prefix, _, place = name.partition(":")
    stored, architecture, arguments = (
        load_model_config_from_hf(place) if prefix == "hf-hub" else load_model_config_from_path(folder_in(name))
    )
    known = {field.name for field in fields(PretrainedCfg)}
    record = PretrainedCfg(**{key: value for key, value in stored.items() if key in known})
    return record, architecture, {key: value for key, value in arguments.items() if key != "num_classes"}


def _class_names(record: PretrainedCfg) -> tuple[str, ...]:
    labels = record.label_names
    if labels and isinstance(labels, dict):  # timm's form for a list with gaps.
        labels = [labels.get(str(at), name) for at, name in enumerate(unnamed_classes(record.num_classes))]
    if labels:
        return published_classes(labels)
    if subset := infer_imagenet_subset(record.to_dict()):
        return tuple(imagenet_info(subset).label_names())
    return ()
