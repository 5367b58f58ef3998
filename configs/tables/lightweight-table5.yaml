include: [rules/lightweight.yaml]
title: "Lightweight, Table 5: accuracy after FGSM and PGD training, with GC, GU and DLR"
notes:
  - FGSM and PGD-10 name both the training and the attack that scores it.
  - Clean and Without training are of each model's one NAT run, the latter under PGD-10.
rules:
  - {column: [Clean, Without training], config: objectives/nat}
  - {column: "*FGSM", config: objectives/fgsm}
  - {column: "*PGD*", config: objectives/pgd}
  - {column: ["*FGSM", "*PGD*"], method: gc, set: {unfreeze: null}}
  - {column: ["*FGSM", "*PGD*"], method: [gc, gc+gu], set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: Clean, read: clean}
  - {name: Without training, read: PGD-10}
  - {name: FGSM, read: FGSM}
  - {name: PGD-10, read: PGD-10}
  - {name: adaptive after FGSM, suite: adaptive, read: robust}
  - {name: adaptive after PGD, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: mobilevit_s, method: gc, published: [null, null, 40.32, 44.54]}
  - {data: cifar10, model: mobilevit_s, method: gc+gu, published: [83.29, 2.5, 42.78, 47.22]}
  - {data: cifar10, model: mobilevit_s, method: gc+gu+dlr, published: [null, null, 43.14, 47.59]}
  - {data: cifar10, model: mobilevit_xs, method: gc, published: [79.12, 0.0, 37.58, 42.20]}
  - {data: cifar10, model: mobilevit_xs, method: gc+gu, published: [null, null, 39.71, 43.14]}
  - {data: cifar10, model: mobilevit_xxs, method: gc, published: [77.82, 0.0, 35.41, 37.94]}
  - {data: cifar10, model: mobilevit_xxs, method: gc+gu, published: [null, null, 38.39, 39.02]}
