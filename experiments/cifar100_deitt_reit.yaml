# ReiT's Table 1: DeiT-T on CIFAR-100, PGD training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/deit_t.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
data: {name: cifar100}
