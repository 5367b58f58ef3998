# ReiT's Table 1: DeiT-T on CIFAR-10, PGD training.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/deit_t.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/pgd.yaml
data: {name: cifar10}
