# ReiT's Table 1: ViT-T on CIFAR-10, PGD training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/vit_t.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
data: {name: cifar10}
