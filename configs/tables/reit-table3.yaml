include: [rules/reit.yaml]
title: "ReiT, Table 3: accuracy beside ARD and PRM"
notes:
  - Each of the paper's attacks is scored on one draw, and adaptive on fresh draws.
columns:
  - {name: Clean, read: clean}
  - {name: PGD-20, read: PGD-20}
  - {name: PGD-100, read: PGD-100}
  - {name: AutoAttack (torchattacks), read: AutoAttack (torchattacks)}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: vit_s, method: pgd, published: [86.59, 51.27, 51.19, 47.65]}
  - {data: cifar10, model: vit_s, method: pgd+ard_prm, published: [85.18, 51.73, 51.57, 47.98]}
  - {data: cifar10, model: vit_s, method: pgd+reit, published: [86.55, 52.68, 52.61, 49.70]}
  - {data: cifar10, model: deit_t, method: pgd, published: [82.03, 48.83, 48.67, 45.54]}
  - {data: cifar10, model: deit_t, method: pgd+ard_prm, published: [81.18, 49.37, 49.13, 46.83]}
  - {data: cifar10, model: deit_t, method: pgd+reit, published: [80.73, 49.92, 49.73, 50.39]}
