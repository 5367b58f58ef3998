# Lightweight's Table 8: MobileViT-XXS on CIFAR-10 at 256 px, SMART+ training.
include:
  - ../configs/recipes/lightweight_cifar10.yaml
  - ../configs/models/mobilevit_xxs.yaml
  - ../configs/objectives/smart_plus.yaml
