"""Each library's own pipeline, from image files to its answers."""

import torch
from PIL import Image

from robustvit.models.sources.base import folder_in


def place_of(name):
    return name.partition(":")[2]


def shown_to(model, files):
    preprocess = model.card.preprocess
    return torch.stack([torch.from_numpy(preprocess.pixels(preprocess.open(file))) for file in files])


@torch.no_grad()
def zero_shot_logits(name, files, texts):
    images = [Image.open(file).convert("RGB") for file in files]
    if name.startswith("open_clip:"):
        import open_clip

        model, transform = open_clip.create_model_from_pretrained(place_of(name))
        tokens = open_clip.get_tokenizer(place_of(name))(texts)
        return model.eval().get_logits(torch.stack([transform(image) for image in images]), tokens)[0]
    from transformers import AutoModel, AutoProcessor

    model, processor = AutoModel.from_pretrained(place_of(name)), AutoProcessor.from_pretrained(place_of(name))
    length = model.config.text_config.max_position_embeddings
    inputs = processor(text=texts, images=images, padding="max_length", max_length=length, return_tensors="pt")
    return model(**inputs).logits_per_image


@torch.no_grad()
def embeddings(name, files):
    images = [Image.open(file).convert("RGB") for file in files]
    if name.startswith("open_clip:"):
        import open_clip

        model, transform = open_clip.create_model_from_pretrained(place_of(name))
        return model.eval().encode_image(torch.stack([transform(image) for image in images]))
    from transformers import AutoImageProcessor, AutoModel

    model, processor = AutoModel.from_pretrained(folder_in(name)), AutoImageProcessor.from_pretrained(folder_in(name))
    inputs = processor(images, return_tensors="pt")
    if hasattr(model, "get_image_features"):
        return model.get_image_features(**inputs).pooler_output
    return model(**inputs).last_hidden_state[:, 0]
