"""Copies are found however they were saved, distinct images are not merged, and the work is linear."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from robustvit.data.copies import WIDEST_RADIUS, Picture, find_copies
from robustvit.data.eval_sets import open_test_set
from robustvit.data.images import ArrayImages, read_class_folders
from robustvit.data.partition import compare
from robustvit.data.sources import find_source
from robustvit.data.spec import DataSpec
from robustvit.imaging.neighbours import nearest


def clusters(pixels, lossy=False):
    """And the number of pairs whose pixels were compared."""
    images, read = ArrayImages.of(np.stack(pixels), np.zeros(len(pixels))), []
    found, _ = find_copies(images.digest(), lambda row: read.append(row) or Picture(images.array[row], lossy))
    return found, len(read) // 2


def jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG")
    return np.asarray(Image.open(buffer))


def shots(image, count, brighter=0):
    noise = np.random.default_rng(brighter).integers(-1, 2, (count, *np.shape(image)))
    return list((np.asarray(image) + noise + brighter).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("form", ["as they are", "enlarged", "enlarged JPEG"])
@pytest.mark.slow
def test_no_two_digits_are_merged(form):
    source = find_source(DataSpec())
    digits = np.concatenate([source.read(part).array for part in ("train", "test")])
    if form != "as they are":
        digits = [Image.fromarray(digit).resize((28, 28), Image.Resampling.BILINEAR) for digit in digits]
    found, compared = clusters(list(map(jpeg, digits)), True) if "JPEG" in form else clusters(digits)
    assert len(set(found)) == 1797
    assert compared > 0


@pytest.mark.slow
def test_no_two_cifar_images_are_merged_and_their_jpegs_are(real_data):
    pixels = open_test_set(DataSpec("cifar10", str(real_data / "test_batch"))).images.array
    found, _ = clusters([*pixels, *(jpeg(Image.fromarray(image)) for image in pixels[:200])], lossy=True)
    assert len(set(found)) == len(set(found[:10_000])) == 10_000
    assert np.array_equal(found[10_000:], found[:200])


def test_a_copy_is_found_in_any_format_and_size(tmp_path, save_image):
    photo = save_image(tmp_path / "a/0.png", (120, 90))
    photo.save(tmp_path / "a/1.bmp")
    photo.save(tmp_path / "a/2.jpg")
    photo.resize((64, 48)).save(tmp_path / "a/3.webp", quality=90)
    save_image(tmp_path / "a/4.jpg", (120, 90))
    found = compare([read_class_folders(tmp_path, ["a"])], thorough=True)["cluster"]
    assert (found == found[0]).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("lossy", [False, True])
def test_one_small_mark_makes_an_image_distinct(picture, lossy):
    plain = np.asarray(picture((128, 128)))
    marked = plain.copy()
    marked[50:53, 50:53] ^= 128
    found, compared = clusters([plain, marked], lossy)
    assert found[0] != found[1]
    assert compared > 0


def test_noisy_shots_of_faint_textures_are_joined():
    generator = np.random.default_rng(0)
    pixels = generator.uniform(64, 192, (40, 1, 32, 32, 3)) + generator.normal(0, 3, (40, 6, 32, 32, 3))
    found = clusters(pixels.round().astype(np.uint8).reshape(-1, 32, 32, 3))[0].reshape(40, 6)
    assert (found == found[:, :1]).all()
    assert len(set(found[:, 0])) == 40


def test_two_long_bursts_of_one_scene_are_one_cluster(picture):
    scene = picture((64, 64))
    assert len(set(clusters(shots(scene, 40) + shots(scene, 40, brighter=3))[0])) == 1


@pytest.mark.parametrize("marked", [False, True])
def test_images_that_all_look_alike_take_under_two_comparisons_each(picture, marked):
    pixels = shots(picture((64, 64)), 200)
    for index, image in enumerate(pixels if marked else []):
        top, left = 4 * (index // 16), 4 * (index % 16)
        image[top : top + 2, left : left + 2] ^= 128
    found, compared = clusters(pixels)
    assert len(set(found)) == (200 if marked else 1)
    assert compared < 2 * len(pixels)


def test_the_search_finds_what_an_exact_one_finds():
    generator = np.random.default_rng(0)
    known = generator.integers(256, size=(5000, 16), dtype=np.uint8)
    asked = (known[:500] + generator.integers(-14, 15, size=(500, 16))).astype(np.uint8)
    distances, rows = KDTree(known, boxsize=256).query(asked, distance_upper_bound=WIDEST_RADIUS)
    found_distances, found_rows = nearest(known, asked)
    assert np.array_equal(found_rows, rows)
    assert np.allclose(found_distances, distances)
