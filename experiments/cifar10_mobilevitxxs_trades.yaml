# Lightweight's Table 7: MobileViT-XXS on CIFAR-10 at 256 px, TRADES training.
include:
  - ../configs/recipes/lightweight_cifar10.yaml
  - ../configs/models/mobilevit_xxs.yaml
  - ../configs/objectives/trades.yaml
