import random
import struct
import time
import zlib
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from robustvit.data import loader as loader_module
from robustvit.data import torch_backend
from robustvit.data.eval_sets import open_test_set
from robustvit.data.headers import checked
from robustvit.data.images import ArrayImages, FileImages, read_class_folders
from robustvit.data.loader import ImageLoader, choose_backend
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def numbered(count=23, side=32):
    """Noise in which each image's label is its index."""
    return ArrayImages.of(np.random.default_rng(0).integers(1, 256, (count, side, side, 3), np.uint8), range(count))


def epoch(loader):
    return [torch.cat(column).cpu() for column in zip(*loader, strict=True)]


def gaps_between_back_ends(images, size, augment, device="cpu"):
    """Differences in levels of 255, after checking that the labels agree."""
    pytest.importorskip("nvidia.dali")
    (ours, labels), (dalis, dali_labels) = (
        epoch(ImageLoader(images, 8, size, shuffle=True, augment=augment, backend=name, device=device))
        for name in ("torch", "dali")
    )
    assert torch.equal(labels, dali_labels)
    return (ours - dalis).abs() * 255


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("world_size", "shuffle"), [(1, True), (2, True), (4, False)])
def test_each_image_comes_once_an_epoch_with_its_own_pixels(backend, device, world_size, shuffle):
    images, seen = numbered(), []
    for rank in range(world_size):
        loader = ImageLoader(
            images, 4, 48, shuffle=shuffle, backend=backend, device=device, rank=rank, world_size=world_size
        )
        next(iter(loader))  # Abandoned, like Lightning's sanity check.
        batches = list(loader)
        assert len(batches) == len(loader)
        for pixels, labels in batches:
            assert (pixels.dtype, labels.dtype, pixels.is_contiguous()) == (torch.float32, torch.int64, True)
            assert pixels.device.type == labels.device.type == device
            assert 0 <= pixels.min() <= pixels.max() <= 1
            torch.testing.assert_close(pixels.cpu(), images.read(labels.tolist(), 48), atol=0.51 / 255, rtol=0)
            seen += labels.tolist()
    assert sorted(seen) == list(range(23))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("side", "padding", "flip"), [(32, 4, True), (8, 1, False)])
def test_augmentation_is_a_padded_crop_and_a_flip(backend, device, side, padding, flip):
    one = numbered(1, side)
    padded = functional.pad(torch.from_numpy(one.array[0]).permute(2, 0, 1), [padding] * 4)
    crops = [padded[:, top : top + side, left : left + side] for top, left in product(range(2 * padding + 1), repeat=2)]
    crops += [crop.flip(2) for crop in crops if flip]
    loader = ImageLoader(one.subset([0] * 2000), 500, side, augment=True, flip=flip, backend=backend, device=device)
    seen = (epoch(loader)[0] * 255).round().byte()
    assert {image.numpy().tobytes() for image in seen} == {crop.numpy().tobytes() for crop in crops}


def test_an_epoch_depends_on_seed_and_number_alone_and_resumes_in_the_middle(backend):
    def make(number, seed=5, first_batch=0):
        loader = ImageLoader(numbered(), 4, 32, shuffle=True, augment=True, seed=seed, backend=backend)
        loader.set_epoch(number, first_batch)
        return loader

    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    pixels, labels = epoch(make(3))
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert before[2] == random.getstate()

    resumed = make(3, first_batch=2)
    assert len(resumed) == 6
    assert all(map(torch.equal, epoch(resumed), (pixels[8:], labels[8:])))
    assert all(map(torch.equal, epoch(resumed), (pixels, labels)))
    assert list(make(3, first_batch=6)) == []
    for other_pixels, other_labels in (epoch(make(4)), epoch(make(3, seed=6))):
        assert not torch.equal(labels, other_labels)
        assert not torch.equal(pixels[labels.argsort()], other_pixels[other_labels.argsort()])


def test_the_epoch_can_be_set_after_the_iterator_is_made():
    loader = ImageLoader(numbered(), 4, 32, shuffle=True)
    early = iter(loader)
    loader.set_epoch(7)
    assert torch.equal(epoch(early)[1], epoch(loader)[1])


def test_validation_shards_may_be_empty_but_training_shards_may_not(backend):
    loader = ImageLoader(numbered(1), 4, 32, backend=backend, rank=1, world_size=2)
    assert (len(loader), list(loader)) == (0, [])
    with pytest.raises(InputError, match="too few for 2 devices"):
        ImageLoader(numbered(1), 4, 32, shuffle=True, world_size=2)
    with pytest.raises(InputError, match="3 devices do not divide"):
        ImageLoader(numbered(), 4, 32, world_size=3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("augment", [False, True])
def test_back_ends_agree_when_enlarging_32_to_256(augment, device):
    assert gaps_between_back_ends(numbered(10), 256, augment, device).max() < 0.51


@pytest.mark.parametrize("augment", [False, True])
def test_back_ends_agree_on_every_kind_of_file(tmp_path, save_image, augment):
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, mode in product(["png", "tif"], ["RGB", "L", "RGBA", "LA", "P", "1"]):
        save_image(tmp_path / f"a/{mode}.{name}", (120, 90), mode)
    for mode in ["RGB", "L", "CMYK"]:
        save_image(tmp_path / f"b/{mode}.JPG", (70, 130), mode)
    for suffix in ["jpg", "png", "webp", "gif"]:
        save_image(tmp_path / f"b/turned.{suffix}", (120, 60), exif=turned)
    save_image(tmp_path / "b/really_png.jpg", (20, 30), format="PNG")
    save_image(tmp_path / "b/keyed.png", (50, 50), "L", transparency=128)
    Image.fromarray(np.arange(0, 64000, 10, dtype=np.uint16).reshape(80, 80)).save(tmp_path / "b/deep.png")
    gaps = gaps_between_back_ends(read_class_folders(tmp_path, ["a", "b"]), 32, augment)
    assert gaps.mean((1, 2, 3)).max() < 0.5
    assert gaps[..., 1:-1, 1:-1].max() < 1.5


def test_16_bit_colour_keeps_its_high_byte(tmp_path, backend):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    # Pillow cannot write such a PNG.
    deep = np.random.default_rng(0).integers(2**16, size=(8, 8, 3)).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in deep))
    chunks = [b"IHDR" + struct.pack(">II5B", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    (tmp_path / "a").mkdir()
    (tmp_path / "a/deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    pixels, _ = epoch(ImageLoader(read_class_folders(tmp_path, ["a"], side=8), 1, 8, backend=backend))
    assert np.array_equal((pixels[0] * 255).round().permute(1, 2, 0), deep >> 8)


@pytest.mark.parametrize(("name", "size"), [("cifar10", 256), ("tiny_imagenet", 64), ("imagenet", 224)])
@pytest.mark.slow
def test_back_ends_agree_on_real_images(real_data, name, size):
    images = open_test_set(DataSpec(name, str(real_data / "samples"))).images.sample(12, 0, "balanced")
    assert gaps_between_back_ends(images, size, augment=True).mean((1, 2, 3)).max() < 0.3


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "hollow.png"])
def test_a_truncated_file_found_late_is_named(tmp_path, save_image, save_classes, backend, name):
    path = save_classes(tmp_path) / "dog" / name
    save_image(path, (200, 200))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + (content[-12:] if name == "hollow.png" else b""))
    images = read_class_folders(tmp_path, ["cat", "dog"])
    checked([images], find_side=False)
    with pytest.raises(InputError, match=rf"^\S+{name} cannot be read as an image: .*$"):
        list(ImageLoader(images, 4, 16, backend=backend))


@pytest.mark.parametrize("device", DEVICES)
def test_small_files_are_decoded_once_and_large_sets_stream_a_little_ahead(tmp_path, save_classes, monkeypatch, device):
    images = read_class_folders(save_classes(tmp_path, count=20), ["cat", "dog"], side=16)
    decoded, pixels = [], FileImages.pixels
    monkeypatch.setattr(FileImages, "pixels", lambda *args: decoded.append(args[1]) or pixels(*args))
    options = {"shuffle": True, "augment": True, "backend": "torch", "device": device}
    resident = ImageLoader(images, 4, 16, **options)
    expected = [epoch(resident), epoch(resident)][1]
    assert len(decoded) == 40

    decoded.clear()
    monkeypatch.setattr(torch_backend, "RESIDENT_BYTES_CPU", 0)
    monkeypatch.setattr(torch_backend, "RESIDENT_BYTES_GPU", 0)
    batches = iter(ImageLoader(images, 4, 16, **options))
    first = next(batches)
    time.sleep(0.1)
    assert len(decoded) <= 12
    assert all(map(torch.equal, epoch([first, *batches]), expected))


@pytest.mark.gpu
def test_steps_on_a_resident_set_never_wait_for_the_gpu():
    batches = iter(ImageLoader(numbered(), 4, 256, shuffle=True, augment=True, backend="torch", device="cuda"))
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(batches)) == 5
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_auto_picks_dali_for_streaming_and_for_enlarging_on_a_gpu(tmp_path, save_classes, monkeypatch):
    photos, cpu, gpu = (
        read_class_folders(save_classes(tmp_path, count=1), ["cat", "dog"]),
        torch.device("cpu"),
        torch.device("cuda"),
    )
    cases = [(photos, 224, cpu), (numbered(), 256, gpu), (numbered(), 256, cpu), (numbered(), 32, gpu)]
    monkeypatch.setattr(loader_module, "find_spec", lambda name: object())
    assert [choose_backend("auto", *case) for case in cases] == ["dali", "dali", "torch", "torch"]
    monkeypatch.setattr(loader_module, "find_spec", lambda name: None)
    assert {choose_backend("auto", *case) for case in cases} == {"torch"}
    with pytest.raises(InputError, match="DALI is not installed"):
        choose_backend("dali", *cases[0])
