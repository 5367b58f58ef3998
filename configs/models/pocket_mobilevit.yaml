# MobileViT-XXS on 32 px images. Without its first two strides, its attention layers see 64, 16 and 4 patches.
model:
  name: mobilevit_xxs
  pretrained: false
  image_size: 32
  dropped_strides: 2
data: {size: null}
