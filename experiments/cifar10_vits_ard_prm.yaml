# ReiT's Table 3: ViT-S on CIFAR-10, PGD training with ARD and PRM.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/vit_s.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/ard_prm.yaml
data: {name: cifar10}
