# Lightweight's Table 3: ViT-B fine-tuned on Tiny-ImageNet, for the corruptions suite.
include:
  - ../configs/recipes/lightweight.yaml
  - ../configs/models/vit_b.yaml
  - ../configs/objectives/nat.yaml
data: {name: tiny_imagenet}
optimizer: {lr: 0.01}
