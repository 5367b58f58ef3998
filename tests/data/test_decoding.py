"""A file gives the picture that its owner sees, to each back end."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from robustvit.data.eval_sets import open_test_set
from robustvit.data.images import read_class_folders
from robustvit.data.loader import ImageLoader
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError
from robustvit.imaging.decoding import open_image, set_up_pillow

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP.T, 255 - RAMP])


def loaded(path, backend):
    images = read_class_folders(path.parents[1], [path.parent.name], side=16)
    ((pixels, _),) = ImageLoader(images, 1, 16, backend=backend)
    return (pixels[0] * 255).round().permute(1, 2, 0).numpy()


@pytest.fixture
def home(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


def tiff(values, photometric):
    """Uncompressed and unsigned. Pillow writes neither 16-bit colour nor unsigned 32 bits."""
    tags = {256: 16, 257: 16, 258: 8 * values.itemsize, 259: 1, 262: photometric, 273: 8}
    tags |= {277: values.size // 256, 278: 16, 279: values.nbytes}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return start + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def colour_png(values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    header = struct.pack(">II5B", 16, 16, 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("8 of 16.png", RAMP.astype("u2")),
        ("10 of 16.png", (RAMP << 2).astype("u2")),
        ("12 of 16.tif", (RAMP << 4).astype("u2")),
        ("14 of 16.tif", (RAMP << 6).astype(">u2")),
        ("8 of 32.tif", RAMP.astype("i4")),
        ("24 of 32.tif", (RAMP << 16).astype("i4")),
        ("signed.tif", ((RAMP << 4) - 1024).astype("i4")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_grey_keeps_every_level_of_the_bits_that_it_uses(home, name, values):
    Image.fromarray(values).save(home / name)
    assert np.array_equal(np.asarray(open_image(home / name))[..., 0], RAMP)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(tiff((RAMP << 24).astype("<u4"), 1), RAMP[..., None], id="unsigned 32"),
        pytest.param(tiff((RAMP << 8).astype("<u2"), 0), 255 - RAMP[..., None], id="zero is white"),
        pytest.param(tiff((COLOURS << 4).astype("<u2"), 2), COLOURS, id="12-bit colour tiff"),
        pytest.param(colour_png(COLOURS), COLOURS, id="8-bit colour png"),
        pytest.param(colour_png(np.dstack([COLOURS << 4, RAMP | 65535])), COLOURS, id="12-bit colour and alpha"),
    ],
)
def test_other_deep_files_keep_their_levels_too(home, backend, content, expected):
    (home / "deep.png").write_bytes(content)
    assert (loaded(home / "deep.png", backend) == expected).all()


def save_deep(root, *values):
    for name in ("cat", "dog"):
        (root / name).mkdir(parents=True)
        for value in values:
            Image.fromarray(np.full((16, 16), value, "u2")).save(root / name / f"{value}.png")
    return DataSpec("folder", str(root))


def grey_levels(images):
    return set((images.read(range(len(images)), 16) * 255).round().flatten().tolist())


def test_a_set_has_one_depth_which_stays_with_the_model(tmp_path, caplog):
    splits = open_dataset(save_deep(tmp_path / "all", 1000, 1100, 4000))
    assert set().union(*map(grey_levels, (splits.train, splits.validation, splits.test))) == {62, 68, 250}
    assert "taken to use 12" in caplog.text
    dark = save_deep(tmp_path / "dark", 1000)
    assert grey_levels(open_test_set(dark, preprocess=splits.preprocess).images) == {62}
    image = splits.preprocess.open(tmp_path / "dark/cat/1000.png")
    assert round(splits.preprocess.pixels(image).max() * 255) == 62
    assert grey_levels(open_test_set(replace(dark, bit_depth=16)).images) == {3}
    assert "taken to use 10" in open_test_set(dark).assumptions[0]
    given = save_deep(tmp_path / "validation", 800).root
    assert grey_levels(open_dataset(DataSpec("folder", str(tmp_path / "all")), validation=given).validation) == {50}
    with pytest.raises(InputError, match="past a depth of 12 bits"):
        grey_levels(open_test_set(save_deep(tmp_path / "bright", 9000), preprocess=splits.preprocess).images)


def test_a_dark_picture_spread_over_16_bits_stays_dark(home):
    Image.fromarray((RAMP // 32 * 257).astype("u2")).save(home / "dark.png")
    assert np.array_equal(np.asarray(open_image(home / "dark.png"))[..., 0], RAMP // 32)


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - RAMP), (255, RAMP)], ids=["black", "white"])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_on_a_transparent_ground_shows(home, mode, ink, expected):
    Image.fromarray(np.dstack([np.full_like(RAMP, ink), RAMP]).astype("u1")).convert(mode).save(home / "ink.png")
    assert (np.asarray(open_image(home / "ink.png")) == expected[..., None]).all()


@pytest.mark.parametrize(("mode", "key"), [("L", 0), ("P", 0), ("RGB", (0, 0, 0))])
def test_a_colour_that_is_marked_transparent_is_white(home, backend, mode, key):
    Image.fromarray(RAMP.astype("u1")).convert(mode).save(home / "keyed.png", transparency=key)
    assert (loaded(home / "keyed.png", backend) == np.where(RAMP, RAMP, 255)[..., None]).all()


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_every_orientation_is_undone_as_pillow_undoes_it(home, save_image, suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save_image(path := home / f"turned.{suffix}", (8, 4), exif=exif)
        assert np.array_equal(open_image(path), ImageOps.exif_transpose(Image.open(path)))


def test_a_rotated_jpeg_is_read_whatever_else_its_exif_holds(home, save_image, backend):
    # Orientation 6, and a resolution that is text where a fraction belongs.
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    save_image(home / "photo.jpg", exif=exif, subsampling=0)
    assert np.abs(loaded(home / "photo.jpg", backend) - np.rot90(Image.open(home / "photo.jpg"), -1)).max() <= 1


def test_a_png_whose_exif_is_no_exif_is_read_as_it_lies(home, save_image, backend):
    picture = save_image(home / "photo.png", exif=b"Exif\0\0not a TIFF header")
    assert np.array_equal(loaded(home / "photo.png", backend), picture)


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "IMG_1.jpg"])
def test_a_heic_photo_is_read_upright_under_either_name(home, save_image, backend, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    set_up_pillow()
    picture = save_image(home / name, format="HEIF", exif=exif.tobytes(), quality=-1, chroma=444)
    assert np.abs(loaded(home / name, backend) - np.rot90(picture, -1)).max() <= 3


def test_a_png_with_megabytes_of_xmp_is_read(home, save_image, backend):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<rdf:li>xmp.did:0</rdf:li>" * 200_000, zip=True)
    picture = save_image(home / "edited.png", pnginfo=text)
    assert np.array_equal(loaded(home / "edited.png", backend), picture)


def test_floating_point_pixels_are_refused_before_training(tmp_path, save_classes):
    Image.fromarray(RAMP.astype("f4")).save(save_classes(tmp_path, count=3) / "dog/float.tif")
    with pytest.raises(InputError, match=r"float\.tif.*save it with 8 or 16 bits"):
        open_dataset(DataSpec("folder", str(tmp_path)))
