# Swin on 32 px images, as ReiT adapts it.
model: {patch_size: 2, window_size: 4}
