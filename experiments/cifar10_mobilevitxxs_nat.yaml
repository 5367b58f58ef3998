# Lightweight's Table 5: MobileViT-XXS on CIFAR-10 at 256 px, NAT training.
include:
  - ../configs/recipes/lightweight_cifar10.yaml
  - ../configs/models/mobilevit_xxs.yaml
  - ../configs/objectives/nat.yaml
