# ReiT's Table 2: ViT-T on ImageNette, PGD training with ReiT.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/vit_t.yaml
  - ../configs/objectives/pgd.yaml
  - ../configs/modifiers/reit.yaml
data: {name: imagenette}
