include: [rules/reit.yaml]
title: "ReiT, Table 4: accuracy without each part, and by intensity s"
notes:
  - DeepFool and CW have no eps. Each of the paper's attacks is scored on one draw, and adaptive on fresh draws.
  - s is 0.1 unless a row gives it. The rows without a part share the checkpoint of pgd+reit.
rules:
  - {method: "* no pair", reit: {pair: false}}
  - {method: "* no normalisation", reit: {normalise: false}}
  - {method: "* no iteration", reit: {search_steps: 1}}
  - {method: "* s=0.01", set: {reit.intensity: 0.01}}
  - {method: "* s=0.05", set: {reit.intensity: 0.05}}
  - {method: "* s=0.2", set: {reit.intensity: 0.2}}
  - {method: "* s=0.4", set: {reit.intensity: 0.4}}
columns:
  - {name: Clean, read: clean}
  - {name: PGD-10, read: PGD-10}
  - {name: DeepFool, read: DeepFool}
  - {name: CW, read: CW}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: deit_t, method: pgd, published: [82.03, 49.33, 1.04, 78.42]}
  - {data: cifar10, model: deit_t, method: pgd+reit, published: [80.73, 50.07, 26.25, 80.85]}
  - {data: cifar10, model: deit_t, method: pgd+reit no pair, published: [80.83, 49.34, 18.46, 79.63]}
  - {data: cifar10, model: deit_t, method: pgd+reit no normalisation, published: [80.81, 46.65, 24.12, 78.68]}
  - {data: cifar10, model: deit_t, method: pgd+reit no iteration, published: [80.84, 49.47, 24.18, 80.64]}
  - {data: cifar10, model: deit_t, method: pgd+reit s=0.01, published: [81.84, 49.38, 22.59, 78.86]}
  - {data: cifar10, model: deit_t, method: pgd+reit s=0.05, published: [80.97, 49.53, 23.00, 79.31]}
  - {data: cifar10, model: deit_t, method: pgd+reit s=0.2, published: [78.86, 48.24, 26.18, 78.80]}
  - {data: cifar10, model: deit_t, method: pgd+reit s=0.4, published: [60.24, 38.13, 25.53, 60.28]}
