# ReiT's Table 1: ViT-S on CIFAR-10, FGSM training.
include:
  - ../configs/recipes/reit.yaml
  - ../configs/models/vit_s.yaml
  - ../configs/models/vit_32px.yaml
  - ../configs/objectives/fgsm.yaml
data: {name: cifar10}
