"""timm's models: by their own names, as `hf-hub:NAME`, or as `local-dir:FOLDER`."""

import difflib
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import PretrainedCfg, load_model_config_from_hf
from timm.models._hub import load_model_config_from_path, save_for_hf
from torch import Tensor, nn

from robustvit.errors import InputError
from robustvit.models.classifier import Classifier
from robustvit.models.sources.base import FolderSource, as_class_names, folder_in, hub_address, reading
from robustvit.models.spec import WHOLE, Crop, ModelSpec, unnamed_classes
from robustvit.models.weight_files import Weights

if TYPE_CHECKING:
    from robustvit.models.build import ModelConfig

PATCH_KERNEL = "patch_embed.proj.weight"
# Through these, a spec read from a checkpoint could make timm open files or reach the network.
_LOADING_ARGUMENTS = {"pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}


class Timm(FolderSource):
    library, folder_prefix, description = "timm", "local-dir:", ("config.json",)

    def check(self, name: str) -> None:
        if ":" not in name:
            timm_defaults(name)

    def published(self, name: str) -> ModelSpec:
        return _described(name)[0]

    def adapted(self, config: "ModelConfig", loader_size: int) -> ModelSpec:
        spec, record = _described(config.name)
        sizes = {}
        if config.patch_size and str(record.first_conv).startswith("patch_embed"):
            sizes["patch_size"] = config.patch_size
        if config.window_size and _architecture(spec).startswith("swin"):
            sizes["window_size"] = config.window_size
        keeps_own_size = record.fixed_input_size and "patch_size" not in sizes | config.arguments
        image_size = config.image_size or (spec.image_size if keeps_own_size else loader_size)
        if record.fixed_input_size:
            sizes["img_size"] = image_size
        if image_size % sizes.get("patch_size", 1):
            raise InputError(f"model.patch_size {config.patch_size} does not divide the model's {image_size} px input")
        spec = replace(spec, dropped_strides=config.dropped_strides, conv_stem=config.conv_stem)
        return replace(spec, image_size=image_size, arguments=spec.arguments | sizes | config.arguments)

    def weights(self, name: str) -> Weights:
        place = f"local-dir:{folder_in(name)}" if name.startswith("local-dir:") else name
        return timm.create_model(place, pretrained=True).state_dict()

    def repository(self, name: str) -> str | None:
        return name.removeprefix("hf-hub:") if name.startswith("hf-hub:") else None

    def address(self, name: str) -> str | None:
        record = PretrainedCfg(hf_hub_id=self.repository(name)) if ":" in name else timm_defaults(name)
        if record.hf_hub_id is None:
            return None
        repository = record.hf_hub_id.partition("@")[0]
        return hub_address(repository, [record.hf_hub_filename]) if record.hf_hub_filename else hub_address(repository)

    def network(self, spec: ModelSpec) -> nn.Module:
        timm_defaults(_architecture(spec))
        if forbidden := _LOADING_ARGUMENTS & set(spec.arguments):
            raise InputError(f"model.arguments may not hold {min(forbidden)}: weights come from model.pretrained")
        return timm.create_model(_architecture(spec), num_classes=len(spec.class_names), **spec.arguments)

    def head(self, network: Any) -> tuple[str, ...]:
        names = network.pretrained_cfg.get("classifier") or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def fitted(self, weights: Weights, spec: ModelSpec) -> Weights:
        """timm resizes the position tables."""
        # Told that the head fits, timm loads strictly.
        classes = len(spec.class_names)
        overlay = {"state_dict": weights, "num_classes": classes, "label_offset": 0}
        fitted = timm.create_model(
            _architecture(spec), pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **spec.arguments
        ).state_dict()
        if PATCH_KERNEL in weights and weights[PATCH_KERNEL].shape[-1] % fitted[PATCH_KERNEL].shape[-1] == 0:
            fitted[PATCH_KERNEL] = shrink_kernel(weights[PATCH_KERNEL], fitted[PATCH_KERNEL].shape[-1])
        return fitted

    def save(self, classifier: Classifier, folder: Path, kept_share: float) -> None:
        spec = classifier.spec
        if spec.channel_order != "rgb":
            raise InputError("timm's preprocessing cannot give BGR: use --format onnx or pt2")
        network: Any = classifier.backbone
        kept = {key: value for key, value in network.pretrained_cfg.items() if not key.startswith("test_")}
        mode = WHOLE.mode if spec.crop == WHOLE else "center"
        crop = {"crop_pct": kept_share, "crop_mode": mode, "interpolation": "bilinear"}
        network.pretrained_cfg = kept | crop | {"input_size": spec.input_shape, "mean": spec.mean, "std": spec.std}
        labels = {"label_names": list(spec.class_names)}
        save_for_hf(network, str(folder), model_config=labels, model_args=spec.arguments, safe_serialization=True)


def timm_defaults(name: str) -> PretrainedCfg:
    """timm's record of a model's input and weights. Unknown names are refused."""
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.lower().replace("-", "_"), timm.list_models(), n=3, cutoff=0.4)
        raise InputError(f"timm has no model {name!r}" + (f": did you mean {' or '.join(close)}?" if close else ""))
    try:
        return timm.models.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weight tag {name!r}. It has: {', '.join(tags)}") from None


def shrink_kernel(kernel: Tensor, side: int) -> Tensor:
    """Sum blocks of a patch kernel, so that a small patch gives what its nearest-neighbour enlargement gave."""
    return kernel.unflatten(3, (side, -1)).unflatten(2, (side, -1)).sum((3, 5))


def _architecture(spec: ModelSpec) -> str:
    return spec.architecture or spec.name


def _described(name: str) -> tuple[ModelSpec, PretrainedCfg]:
    record, architecture, arguments = _stored_record(name) if ":" in name else (timm_defaults(name), None, {})
    size = record.input_size[-1]
    spec = ModelSpec(
        name=name,
        class_names=_class_names(record),
        image_size=size,
        mean=tuple(record.mean),
        std=tuple(record.std),
        arguments=({"img_size": size} if record.fixed_input_size else {}) | arguments,
        architecture=architecture,
        crop=Crop(record.crop_pct, record.interpolation, record.crop_mode, tuple(record.mean)),
    )
    return spec, record


def _stored_record(name: str) -> tuple[PretrainedCfg, str, dict[str, Any]]:
    prefix, _, place = name.partition(":")
    with reading(name):
        stored, architecture, arguments = (
            load_model_config_from_hf(place) if prefix == "hf-hub" else load_model_config_from_path(folder_in(name))
        )
        known = {field.name for field in fields(PretrainedCfg)}
        record = PretrainedCfg(**{key: value for key, value in stored.items() if key in known})
    return record, architecture, {key: value for key, value in arguments.items() if key != "num_classes"}


def _class_names(record: PretrainedCfg) -> tuple[str, ...]:
    if labels := record.label_names:
        if isinstance(labels, dict):  # timm's form for a list with gaps.
            return as_class_names(
                [labels.get(str(at), name) for at, name in enumerate(unnamed_classes(record.num_classes))]
            )
        return as_class_names(labels)
    if subset := infer_imagenet_subset(record.to_dict()):
        return tuple(ImageNetInfo(subset).label_names())
    return unnamed_classes(record.num_classes or 0)
