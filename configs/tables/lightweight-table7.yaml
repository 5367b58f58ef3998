include: [rules/lightweight.yaml]
title: "Lightweight, Table 7: accuracy after TRADES"
notes:
  - Robust is under PGD with as many steps as the training attack.
rules:
  - {method: "* 5 steps", set: {objective.steps: 5}, read: PGD-5}
  - {method: "* 10 steps", read: PGD-10}
columns:
  - {name: Clean, read: clean}
  - {name: Robust}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: mobilevit_s, method: trades 5 steps, published: [89.75, 77.91]}
  - {data: cifar10, model: mobilevit_s, method: trades 10 steps, published: [92.38, 81.29]}
  - {data: cifar10, model: mobilevit_xs, method: trades 5 steps, published: [85.29, 75.13]}
  - {data: cifar10, model: mobilevit_xs, method: trades 10 steps, published: [89.25, 78.32]}
  - {data: cifar10, model: mobilevit_xxs, method: trades 5 steps, published: [82.67, 72.64]}
  - {data: cifar10, model: mobilevit_xxs, method: trades 10 steps, published: [86.03, 75.94]}
