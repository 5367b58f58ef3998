include: [rules/lightweight.yaml]
title: "Lightweight, Table 9: accuracy before and after adversarial training"
notes:
  - In the adversarial rows, FGSM and PGD-10 name both the training and the attack that scores it.
  - Ours count all images. The published nat values are those of Table 4, which counts correctly classified ones.
rules:
  - {method: adversarial, column: "*FGSM*", config: objectives/fgsm}
  - {method: adversarial, column: "*PGD*", config: objectives/pgd}
  # The paper prints the last row that its Table 5 has for each model, and only MobileViT-S has one with DLR.
  - {model: mobilevit_x*, method: adversarial, set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: FGSM, read: FGSM}
  - {name: FGSM gain, read: FGSM, minus: nat}
  - {name: PGD-10, read: PGD-10}
  - {name: PGD-10 gain, read: PGD-10, minus: nat}
  - {name: adaptive after FGSM, suite: adaptive, read: robust}
  - {name: adaptive after PGD, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: mobilevit_s, method: nat, published: [17.3, null, 0]}
  - {data: cifar10, model: mobilevit_s, method: adversarial, published: [43.14, 25.84, 47.59, 47.59]}
  - {data: cifar10, model: mobilevit_xs, method: nat, published: [12.1, null, 0]}
  - {data: cifar10, model: mobilevit_xs, method: adversarial, published: [39.71, 27.61, 43.14, 43.14]}
  - {data: cifar10, model: mobilevit_xxs, method: nat, published: [10.9, null, 0]}
  - {data: cifar10, model: mobilevit_xxs, method: adversarial, published: [38.39, 27.49, 39.02, 39.02]}
