# ReiT's Table 1: Swin-T on CIFAR-10, PGD training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/swin_t.yaml
  - ../configs/models/swin_32px.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
data: {name: cifar10}
