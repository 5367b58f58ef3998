include: [rules/reit.yaml]
title: "ReiT, Table 5: mean accuracy and its deviation over repeated runs"
notes:
  - DeepFool and CW have no eps. Each of the paper's attacks is scored on one draw, and adaptive on fresh draws.
  - A run is one attack and one draw on the same checkpoint. As in the paper, a single run's deviation is 0.
rules:
  - {method: "* 5 runs", repeats: 5}
  - {method: "* 10 runs", repeats: 10}
columns:
  - {name: Clean, read: clean}
  - {name: Clean deviation, read: clean deviation}
  - {name: PGD-10, read: PGD-10}
  - {name: PGD-10 deviation, read: PGD-10 deviation}
  - {name: DeepFool, read: DeepFool}
  - {name: DeepFool deviation, read: DeepFool deviation}
  - {name: CW, read: CW}
  - {name: CW deviation, read: CW deviation}
  - {name: AutoAttack (torchattacks), read: AutoAttack (torchattacks)}
  - {name: AutoAttack deviation, read: AutoAttack (torchattacks) deviation}
  - {name: adaptive, suite: adaptive, read: robust, repeats: 1}
rows:
  - {data: cifar10, model: vit_s, method: pgd, published: [86.59, 0.00, 51.51, 0.00, 0.92, 0.00, 76.66, 0.00, 47.65, 0.00]}
  - {data: cifar10, model: vit_s, method: pgd+reit 1 run, published: [86.55, 0.00, 52.86, 0.00, 26.60, 0.00, 79.43, 0.00, 49.70, 0.00]}
  - {data: cifar10, model: vit_s, method: pgd+reit 5 runs, published: [85.95, 0.64, 52.75, 0.99, 26.05, 0.63, 79.63, 0.41, 50.08, 0.68]}
  - {data: cifar10, model: vit_s, method: pgd+reit 10 runs, published: [85.98, 0.72, 52.74, 1.00, 26.03, 0.73, 79.20, 0.75, 50.01, 0.99]}
  - {data: cifar10, model: deit_t, method: pgd, published: [82.03, 0.00, 49.33, 0.00, 1.04, 0.00, 78.42, 0.00, 45.54, 0.00]}
  - {data: cifar10, model: deit_t, method: pgd+reit 1 run, published: [80.73, 0.00, 50.07, 0.00, 26.25, 0.00, 80.85, 0.00, 50.39, 0.00]}
  - {data: cifar10, model: deit_t, method: pgd+reit 5 runs, published: [81.38, 0.59, 50.33, 0.76, 26.54, 0.74, 80.66, 0.53, 50.59, 1.20]}
  - {data: cifar10, model: deit_t, method: pgd+reit 10 runs, published: [81.23, 0.66, 50.31, 0.79, 26.42, 0.78, 80.93, 0.74, 50.41, 0.97]}
