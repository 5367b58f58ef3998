include: [rules/lightweight.yaml]
title: "Lightweight, Table 4: accuracy of natural models under attack"
notes:
  - FGSM, PGD and MIM count the images that the model gets right. adaptive counts all images.
  - The ImageNet rows evaluate timm's published weights, except at smoke scale.
rules:
  - {suite: lightweight}
columns:
  - {name: FGSM, read: FGSM}
  - {name: PGD, read: PGD}
  - {name: MIM, read: MIM}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: imagenet, model: vit_b, method: nat, published: [27.9, 0.7, 1.3]}
  - {data: imagenet, model: vit_s, method: nat, published: [21.2, 0.4, 0.7]}
  - {data: imagenet, model: vit_t, method: nat, published: [15.1, 0.0, 0.0]}
  - {data: imagenet, model: mobilevit_s, method: nat, published: [12.9, 0.0, 0.0]}
  - {data: imagenet, model: mobilevit_xs, method: nat, published: [8.3, 0.0, 0.0]}
  - {data: imagenet, model: mobilevit_xxs, method: nat, published: [3.6, 0.0, 0.0]}
  - {data: cifar10, model: vit_b, method: nat, published: [33.5, 1.9, 2.3]}
  - {data: cifar10, model: vit_s, method: nat, published: [28.4, 2.0, 1.8]}
  - {data: cifar10, model: vit_t, method: nat, published: [20.9, 0.6, 0.2]}
  - {data: cifar10, model: mobilevit_s, method: nat, published: [17.3, 0.0, 0.0]}
  - {data: cifar10, model: mobilevit_xs, method: nat, published: [12.1, 0.0, 0.0]}
  - {data: cifar10, model: mobilevit_xxs, method: nat, published: [10.9, 0.0, 0.0]}
