import pytest
import torch


@pytest.fixture(scope="session")
def hf_folder(tmp_path_factory):
    """A tiny ViT as transformers saves it, whose processor resizes to 20 px and keeps the central 16."""
    import transformers

    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=16, patch_size=4, id2label={0: "b", 1: "a", 2: "c"}, **sizes)
    with torch.random.fork_rng(devices=[]):
        model = transformers.ViTForImageClassification(config)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(folder)
    transformers.BitImageProcessor(
        size={"shortest_edge": 20},
        crop_size={"height": 16, "width": 16},
        image_mean=[0.2, 0.4, 0.6],
        image_std=[0.3] * 3,
    ).save_pretrained(folder)
    return folder
