# ViT and DeiT on 32 px images, as ReiT adapts them.
model: {patch_size: 4}
