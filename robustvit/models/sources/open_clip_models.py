"""The encoders of open_clip, as `open_clip:hf-hub:NAME` or `open_clip:local-dir:FOLDER`."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from huggingface_hub import hf_hub_download
from timm.layers import to_2tuple
from torch import nn

from robustvit.errors import InputError
from robustvit.imaging.preprocess import CropMode, Preprocess
from robustvit.models.classifier import Classifier
from robustvit.models.sources.base import (
    FolderSource,
    Texts,
    embed_texts,
    folder_in,
    hub_address,
    make_spec,
    reading,
)
from robustvit.models.spec import ModelSpec

_CONFIG, _WEIGHTS = "open_clip_config.json", ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_CROP_MODES: dict[str, CropMode] = {"shortest": "center", "squash": "squash"}
_NO_CLASSIFIER = "open_clip's models have no classifier: use them zero-shot, and train them with fare or tecoa"
# Through these, a config could open files or reach the network.
_LOADING_KEYS = ("timm_model_pretrained", "timm_model_kwargs")


class OpenClip(FolderSource):
    library, prefixes = "open_clip", ("open_clip:",)
    folder_prefix, config_files = "open_clip:local-dir:", (_CONFIG,)

    def check_name(self, name: str) -> None:
        if find_spec("open_clip") is None:
            raise InputError(f"{name} needs open_clip: pip install 'robustvit[open-clip]'")
        if not name.startswith(("open_clip:hf-hub:", self.folder_prefix)):
            raise InputError(
                f"open_clip: is followed by local-dir:FOLDER or hf-hub:NAME, unlike in {name}. OpenAI's ViT-B/32 is "
                "open_clip:hf-hub:timm/vit_base_patch32_clip_224.openai"
            )

    def pretrained_spec(self, name: str) -> ModelSpec:
        with reading(name):
            stored = self._config(name)
            from open_clip.model import CLIPVisionCfg
            from open_clip.transform import PreprocessCfg

            model, given = stored["model_cfg"], PreprocessCfg(**stored.get("preprocess_cfg", {}))
            if given.resize_mode not in _CROP_MODES:
                raise InputError(f"{name} pads its images: load it with open_clip, and give it to robustvit.wrap")
            preprocess = Preprocess(
                to_2tuple(CLIPVisionCfg(**model["vision_cfg"]).image_size),
                _CROP_MODES[given.resize_mode],
                crop_fraction=1.0,
                interpolation="bilinear" if given.interpolation == "bilinear" else "bicubic",
                mean=tuple(given.mean),
                std=tuple(given.std),
            )
        arguments = {key: model[key] for key in ("embed_dim", "vision_cfg", "quick_gelu") if key in model}
        return make_spec(name, preprocess, (), 0, arguments=arguments)

    def create_encoder(self, spec: ModelSpec) -> nn.Module:
        self.check_name(spec.name)
        from open_clip import CLIP

        _require_plain_tower(spec)
        # Its one public way to an image tower is a whole model, so that gets the smallest text tower.
        return CLIP(**spec.arguments, text_cfg={"vocab_size": 1, "width": 8, "layers": 1}).visual

    def pretrained_encoder(self, spec: ModelSpec, texts: Sequence[str] = ()) -> tuple[nn.Module, Texts | None]:
        _require_plain_tower(spec)
        model, tokenizer = self._published(spec.name)
        if not texts:
            return model.visual, None
        bias = getattr(model, "logit_bias", None)
        return model.visual, embed_texts(
            lambda batch: model.encode_text(tokenizer(batch)), texts, model.logit_scale, bias
        )

    def has_text_tower(self, name: str) -> bool:
        return True

    def repository(self, name: str) -> str | None:
        return None if name.startswith(self.folder_prefix) else name.removeprefix("open_clip:hf-hub:")

    def download_url(self, name: str) -> str | None:
        repository = self.repository(name)
        return hub_address(repository, _WEIGHTS) if repository else None

    def save_encoder(self, name: str, encoder: nn.Module, folder: Path) -> None:
        from open_clip.push_to_hf_hub import save_for_hf

        model, tokenizer = self._published(name)
        model.visual.load_state_dict(encoder.state_dict())
        save_for_hf(model, tokenizer, self._config(name)["model_cfg"], str(folder), safe_serialization=True)

    def pretrained_weights(self, name: str) -> NoReturn:
        raise InputError(_NO_CLASSIFIER)

    def create(self, spec: ModelSpec) -> NoReturn:
        raise InputError(_NO_CLASSIFIER)

    def save(self, classifier: Classifier, folder: Path) -> NoReturn:
        raise InputError(_NO_CLASSIFIER)

    def _config(self, name: str) -> dict[str, Any]:
        self.check_name(name)
        repository = self.repository(name)
        path = Path(hf_hub_download(repository, _CONFIG)) if repository else folder_in(name) / _CONFIG
        return json.loads(path.read_bytes())

    def _published(self, name: str) -> tuple[Any, Any]:
        """The whole model in eval mode, and its tokenizer."""
        place = f"hf-hub:{repository}" if (repository := self.repository(name)) else f"local-dir:{folder_in(name)}"
        _require_no_remote_code(name, self._config(name)["model_cfg"].get("text_cfg", {}), repository is None)
        import open_clip

        # Without `require_pretrained`, weights that cannot be had are left at random.
        return open_clip.create_model(place, require_pretrained=True).eval(), open_clip.get_tokenizer(place)


SOURCE = OpenClip()


def _require_plain_tower(spec: ModelSpec) -> None:
    vision = spec.arguments["vision_cfg"]
    if ":" in (vision.get("timm_model_name") or "") or any(map(vision.get, _LOADING_KEYS)):
        raise InputError(f"the config of {spec.name} has timm load more files: build it yourself, for robustvit.probe")


def _require_no_remote_code(name: str, text: dict[str, Any], is_local: bool) -> None:
    """open_clip leaves it to transformers to ask whether a text model's own code may run."""
    if not (text.get("hf_model_name") or text.get("hf_tokenizer_name")):
        return
    if find_spec("transformers") is None:
        raise InputError(f"{name} needs transformers: pip install 'robustvit[hf]'")
    from transformers import AutoConfig, AutoTokenizer

    if model := text.get("hf_model_name"):
        AutoConfig.from_pretrained(model, trust_remote_code=False)
    if tokenizer := text.get("hf_tokenizer_name"):
        AutoTokenizer.from_pretrained(folder_in(name) if is_local else tokenizer, trust_remote_code=False)
