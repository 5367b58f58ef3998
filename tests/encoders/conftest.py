"""Tiny random encoders of the libraries' real classes, each saved as its library would publish it."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

WORDS = ["<pad>", "<unk>", "a", "photo", "drawing", "of", "hat", "shoes", "top", "tench", "goldfish", "</s>"]
LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 16, "patch_size": 4}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 12}
TEXT |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": len(WORDS) - 1}


def tokenizer(inputs):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", len(WORDS) - 1)])
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", model_input_names=inputs)


def shaken(model):
    """Initial biases are zero, and some initial weights too small for an image or a text to matter."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Their names, by kind."""
    import open_clip
    import transformers as hf
    from safetensors.torch import save_file

    root, square = tmp_path_factory.mktemp("published"), {"height": 16, "width": 16}
    cropping = {"size": {"shortest_edge": 16}, "crop_size": square}
    torch.manual_seed(0)
    parts = {
        "siglip": (
            hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=VISION)),
            hf.SiglipProcessor(hf.SiglipImageProcessor(size=square), tokenizer(["input_ids"])),
        ),
        "clip": (
            hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=8)),
            hf.CLIPProcessor(hf.CLIPImageProcessor(**cropping), tokenizer(["input_ids", "attention_mask"])),
        ),
        "dino": (
            hf.Dinov2Model(hf.Dinov2Config(**VISION)),
            hf.BitImageProcessor(size={"shortest_edge": 20}, crop_size=square),
        ),
        "vit": (hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False), hf.ViTImageProcessor(size=square)),
    }
    for kind, (model, processor) in parts.items():
        shaken(model).save_pretrained(root / kind)
        processor.save_pretrained(root / kind)

    config = {"embed_dim": 8, "quick_gelu": True, "text_cfg": {"width": 8, "heads": 2, "layers": 1}}
    config["vision_cfg"] = {"image_size": 16, "patch_size": 4, "width": 16, "head_width": 8, "layers": 2}
    (folder := root / "open_clip").mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(shaken(open_clip.CLIP(**config)).state_dict(), folder / "open_clip_model.safetensors")
    return {kind: f"hf:{root / kind}" for kind in parts} | {"open_clip": f"open_clip:local-dir:{folder}"}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """train and test folders of hats and shoes, which are smooth noise and not square."""
    root, generator = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for part, count in {"train": 12, "test": 4}.items():
        for name in ("hat", "shoes"):
            (root / part / name).mkdir(parents=True)
            for number in range(count):
                small = Image.fromarray(generator.integers(256, size=(5, 7, 3), dtype=np.uint8))
                small.resize((57, 40), Image.BICUBIC).save(root / part / name / f"{number}.png")
    return root
