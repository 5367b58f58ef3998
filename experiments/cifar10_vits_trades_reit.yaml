# ReiT's Table 1: ViT-S on CIFAR-10, TRADES training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/vit_s.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/trades.yaml
  - ../configs/modifiers/reit.yaml
data: {name: cifar10}
