import pickle

import numpy as np
import pooch
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path):
    """No test here may reach a real download address, or touch the user's cache."""
    retrieve = pooch.retrieve

    def guarded(url, *arguments, **options):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        return retrieve(url, *arguments, **options)

    monkeypatch.setattr(pooch, "retrieve", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(params=["torch", "dali"])
def backend(request):
    if request.param == "dali":
        pytest.importorskip("nvidia.dali")
    return request.param


@pytest.fixture
def picture():
    """Makes a smooth picture, different at each call."""
    generator = np.random.default_rng(0)

    def make(size=(16, 16)):
        coarse = Image.fromarray(generator.integers(256, size=(4, 4, 3), dtype=np.uint8))
        return coarse.resize(size, Image.Resampling.BICUBIC)

    return make


@pytest.fixture
def save_image(picture):
    """Writes a new picture, and returns it."""

    def save(path, size=(16, 16), mode="RGB", **options):
        image = picture(size)
        path.parent.mkdir(parents=True, exist_ok=True)
        image.convert(mode).save(path, **options)
        return image

    return save


@pytest.fixture
def save_classes(save_image):
    def save(root, names=("cat", "dog"), count=10, size=(16, 16)):
        for name in names:
            for index in range(count):
                save_image(root / name / f"{index}.png", size)
        return root

    return save


@pytest.fixture
def save_cifar_pickle():
    def save(path, pixels, labels, key="labels", protocol=2):
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1)
        path.write_bytes(pickle.dumps({"data": rows, key: list(labels)}, protocol))

    return save
