# ReiT's Table 1: Swin-S on CIFAR-10, PGD training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/swin_s.yaml
  - ../configs/models/swin_32px.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
data: {name: cifar10}
