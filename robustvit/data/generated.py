"""The 15 corruptions of Hendrycks and Dietterich (2019), made from any images. Sizes are in pixels, as theirs are.

They follow the severities of the package imagecorruptions. That no longer runs under NumPy 2, and its fork needs Numba,
OpenCV and scikit-image, and goes image by image.
"""

import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

# Rises with any change that can move a figure.
VERSION = 1
# Filters hold several copies of their images, so they take this many values at once.
BATCH_VALUES = 2**21
# The mean colour and the deviation of each of the photos of ice that the reference lays over an image.
FROSTS = [
    (0.3, 0.58, 0.65, 0.06),
    *[(0.79, 0.81, 0.84, 0.076)] * 2,
    (0.54, 0.6, 0.65, 0.102),
    (0.44, 0.48, 0.53, 0.139),
]


def corrupted(images: Tensor, name: str, severity: int) -> Tensor:
    """Grey or RGB images (N, C, H, W) in [0, 1], at a severity from 1 to 5, rounded to 8 bits."""
    corrupt, settings = CORRUPTIONS[name]
    batches = images.split(max(1, BATCH_VALUES // images[0].numel()))
    made = torch.cat([corrupt(batch, *np.atleast_1d(settings[severity - 1]).tolist()) for batch in batches])
    return made.clamp_(0, 1).mul_(255).round_().div_(255)


def _gaussian_noise(images: Tensor, deviation: float) -> Tensor:
    return images + deviation * torch.randn_like(images)


def _shot_noise(images: Tensor, photons: float) -> Tensor:
    return torch.poisson(photons * images) / photons


def _impulse_noise(images: Tensor, share: float) -> Tensor:
    return images.where(torch.rand_like(images) >= share, torch.rand_like(images).round())


def _defocus_blur(images: Tensor, radius: float, softness: float) -> Tensor:
    offsets = torch.arange(-radius - 2, radius + 3)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).float()
    return _filtered(images, _blurred(disk[None, None] / disk.sum(), softness))


def _glass_blur(images: Tensor, blur: float, reach: int, rounds: int) -> Tensor:
    count, channels, height, width = images.shape
    places, images = torch.arange(height * width).expand(count, -1), _blurred(images, blur)
    for _ in range(int(rounds)):
        down, right = torch.randint(-int(reach), int(reach), (2, *places.shape))
        sources = (places // width + down).clamp(0, height - 1) * width + (places % width + right).clamp(0, width - 1)
        # The reference goes backwards through the image, so a source that lies further on has been replaced already.
        last, ends = places, sources
        while (is_replaced := ends > last).any():
            last, ends = ends, sources.gather(1, ends).where(is_replaced, ends)
        images = images.flatten(2).gather(2, ends[:, None].expand(-1, channels, -1)).view(images.shape)
    return _blurred(images, blur)


def _motion_blur(images: Tensor, radius: float, deviation: float, mean_angle: float = 0) -> Tensor:
    """Each pixel trails off to one side, within 45 degrees of the mean angle."""
    length, count = int(2 * radius), len(images)
    steps, angles = torch.arange(length + 1.0), torch.deg2rad(mean_angle + 90 * torch.rand(count, 1) - 45)
    rows, columns = ((length - steps * along).round().long() for along in (angles.sin(), angles.cos()))
    kernels = torch.zeros(count, 2 * length + 1, 2 * length + 1)
    weights = (-((steps / deviation) ** 2) / 2).softmax(0).expand(count, -1)
    kernels.index_put_((torch.arange(count)[:, None], rows, columns), weights, accumulate=True)
    return _filtered(images, kernels[:, None])


def _zoom_blur(images: Tensor, largest: float, count: int) -> Tensor:
    return sum((_zoomed(images, factor) for factor in np.linspace(1, largest, int(count))), images) / (count + 1)


def _snow(images: Tensor, mean: float, size: float, cut: float, radius: float, deviation: float, kept: float) -> Tensor:
    flakes = _zoomed(mean + 0.3 * torch.randn_like(images[:, :1]), size)
    flakes = _motion_blur(flakes.where(flakes >= cut, 0).clamp(0, 1), radius, deviation, mean_angle=-90)
    whitened = images.maximum(1.5 * _grey(images) + 0.5)
    return whitened.lerp(images, kept) + flakes + flakes.flip(2, 3)


def _frost(images: Tensor, kept: float, added: float) -> Tensor:
    """Ridges of noise stand in for the reference's photos."""
    ridges = -torch.stack([_smooth_noise(images, cell).abs() for cell in (32, 12, 5, 2)]).sum(0)
    deviation, mean = torch.std_mean(ridges, (2, 3), correction=0, keepdim=True)
    colour, contrast = torch.tensor(FROSTS)[torch.randint(len(FROSTS), (len(images),)), :, None, None].split(3, 1)
    ice = (colour if images.shape[1] == 3 else _grey(colour)) + contrast * (ridges - mean) / (deviation + 1e-6)
    return kept * images + added * ice.clamp(0, 1)


def _fog(images: Tensor, thickness: float, decay: float) -> Tensor:
    """A plasma on a square whose side is a power of two: noise at each scale, and weaker at the finer ones."""
    count, _, height, width = images.shape
    plasma = torch.zeros(count, 1, 1, 1)
    for level in range(max(1, math.ceil(math.log2(max(height, width))))):
        side = 2 * len(plasma[0, 0])
        plasma = F.interpolate(F.pad(plasma, (0, 1, 0, 1), "circular"), side + 1, mode="bilinear", align_corners=True)
        noise = (2 * torch.rand(count, 1, side, side) - 1) / decay ** (2 * level)
        noise[..., ::2, ::2] = 0
        plasma = plasma[..., :side, :side] + noise
    plasma = plasma - plasma.amin((2, 3), keepdim=True)
    fog = (plasma / plasma.amax((2, 3), keepdim=True))[..., :height, :width]
    brightest = images.amax((1, 2, 3), keepdim=True)
    return (images + thickness * fog) * brightest / (brightest + thickness)


def _brightness(images: Tensor, added: float) -> Tensor:
    """To the value of HSV, so hue and saturation stay."""
    value = images.amax(1, keepdim=True)
    return (value + added).clamp_max(1) * (images / value).nan_to_num(1)


def _contrast(images: Tensor, kept: float) -> Tensor:
    return images.mean((2, 3), keepdim=True).lerp(images, kept)


def _elastic_transform(images: Tensor, strength: float) -> Tensor:
    count, _, height, width = images.shape
    moves = strength * _blurred(0.005 * height * (2 * torch.rand(count, 2, height, width) - 1), 0.01 * height)
    grid = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(images.shape), align_corners=False)
    grid = grid + 2 * moves.permute(0, 2, 3, 1) / torch.tensor([width, height])
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _pixelate(images: Tensor, share: float) -> Tensor:
    def pixelated(picture: Image.Image) -> Image.Image:
        small = picture.resize([max(1, int(share * side)) for side in picture.size], Image.Resampling.BOX)
        return small.resize(picture.size, Image.Resampling.NEAREST)

    return _through_pillow(images, pixelated)


def _jpeg_compression(images: Tensor, quality: int) -> Tensor:
    def compressed(picture: Image.Image) -> Image.Image:
        picture.save(file := io.BytesIO(), "jpeg", quality=quality)
        return Image.open(file)

    return _through_pillow(images, compressed)


def _through_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    pixels = images.mul(255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    changed = np.stack([np.atleast_3d(np.asarray(change(Image.fromarray(each)))) for each in pixels])
    return torch.from_numpy(changed).permute(0, 3, 1, 2).contiguous() / 255


def _filtered(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolved with (1 or N, 1, side, side). The kernels are wide, so the Fourier transform is the fast way."""
    reach = kernels.shape[-1] // 2
    padded = F.pad(images, [reach] * 4, "replicate")
    size = padded.shape[2:]
    return torch.fft.irfft2(torch.fft.rfft2(padded) * torch.fft.rfft2(kernels, size), size)[
        ..., 2 * reach :, 2 * reach :
    ]


def _blurred(images: Tensor, deviation: float) -> Tensor:
    reach = math.ceil(3 * deviation)
    line = (-((torch.arange(-reach, reach + 1) / deviation) ** 2) / 2).softmax(0)
    return _filtered(images, line.outer(line)[None, None])


def _zoomed(images: Tensor, factor: float) -> Tensor:
    grid = F.affine_grid(torch.eye(2, 3)[None] / factor, [1, *images.shape[1:]], align_corners=False)
    return F.grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False)


def _smooth_noise(images: Tensor, cell: int) -> Tensor:
    count, _, height, width = images.shape
    return F.interpolate(torch.randn(count, 1, height // cell + 2, width // cell + 2), (height, width), mode="bicubic")


def _grey(images: Tensor) -> Tensor:
    weights = [0.299, 0.587, 0.114] if images.shape[1] == 3 else [1.0]
    return (images * torch.tensor(weights).view(1, -1, 1, 1)).sum(1, keepdim=True)


# Each one's settings at the five severities.
CORRUPTIONS: dict[str, tuple[Callable[..., Tensor], list[Any]]] = {
    "gaussian_noise": (_gaussian_noise, [0.08, 0.12, 0.18, 0.26, 0.38]),
    "shot_noise": (_shot_noise, [60, 25, 12, 5, 3]),
    "impulse_noise": (_impulse_noise, [0.03, 0.06, 0.09, 0.17, 0.27]),
    "defocus_blur": (_defocus_blur, [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)]),
    "glass_blur": (_glass_blur, [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)]),
    "motion_blur": (_motion_blur, [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)]),
    "zoom_blur": (_zoom_blur, [(1.11, 12), (1.15, 16), (1.2, 11), (1.24, 13), (1.3, 11)]),
    "snow": (
        _snow,
        [
            (0.1, 3, 0.5, 10, 4, 0.8),
            (0.2, 2, 0.5, 12, 4, 0.7),
            (0.55, 4, 0.9, 12, 8, 0.7),
            (0.55, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 2.5, 0.85, 12, 12, 0.55),
        ],
    ),
    "frost": (_frost, [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)]),
    "fog": (_fog, [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)]),
    "brightness": (_brightness, [0.1, 0.2, 0.3, 0.4, 0.5]),
    "contrast": (_contrast, [0.4, 0.3, 0.2, 0.1, 0.05]),
    "elastic_transform": (_elastic_transform, [12.5, 16.25, 21.25, 25, 30]),
    "pixelate": (_pixelate, [0.6, 0.5, 0.4, 0.3, 0.25]),
    "jpeg_compression": (_jpeg_compression, [25, 18, 15, 10, 7]),
}
