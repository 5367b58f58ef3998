import zlib

import numpy as np
from PIL import Image


def write_images(root, classes, count=12):
    """Noise that differs from root to root, in train and test folders."""
    generator = np.random.default_rng(zlib.crc32(root.name.encode()))
    for part in ("train", "test"):
        for number in range(count):
            path = root / part / classes[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)
