# ReiT's Table 2: DeiT-T on ImageNet, PGD training with ReiT.
include:
  - ../configs/recipes/reit_imagenet.yaml
  - ../configs/models/deit_t.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
objective: {eps: 4/255, steps: 5}
