include: [rules/lightweight.yaml]
title: "Lightweight, Table 10: accuracy by training method"
notes:
  - Robust is under FGSM for the fgsm rows, and under PGD-10 for the rest.
  - Our gains compare equal eps. The published gain of SMART+ subtracts PGD at 8/255 from SMART+ at 2/255.
rules:
  - {read: PGD-10}
  - {method: fgsm, read: FGSM}
  # The paper prints the last row that its Table 5 has for each model, and only MobileViT-S has one with DLR.
  - {model: mobilevit_x*, method: [fgsm, pgd], set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: Robust at 8/255}
  - {name: Gain over PGD at 8/255, method: [pgd, smart_plus, trades], minus: pgd}
  - {name: Robust at 2/255, eps: 2/255}
  - {name: Gain over PGD at 2/255, method: [pgd, smart_plus, trades], minus: pgd, eps: 2/255}
  - {name: adaptive at 2/255, suite: adaptive, read: robust, eps: 2/255}
  - {name: adaptive at 8/255, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: mobilevit_s, method: fgsm, published: [43.14]}
  - {data: cifar10, model: mobilevit_s, method: pgd, published: [47.59]}
  - {data: cifar10, model: mobilevit_s, method: smart_plus, published: [null, null, 65.77, 18.18]}
  - {data: cifar10, model: mobilevit_s, method: trades, published: [81.29, 33.7]}
  - {data: cifar10, model: mobilevit_xs, method: fgsm, published: [39.71]}
  - {data: cifar10, model: mobilevit_xs, method: pgd, published: [43.14]}
  - {data: cifar10, model: mobilevit_xs, method: smart_plus, published: [null, null, 63.14, 20.0]}
  - {data: cifar10, model: mobilevit_xs, method: trades, published: [78.32, 35.18]}
  - {data: cifar10, model: mobilevit_xxs, method: fgsm, published: [38.39]}
  - {data: cifar10, model: mobilevit_xxs, method: pgd, published: [39.02]}
  - {data: cifar10, model: mobilevit_xxs, method: smart_plus, published: [null, null, 61.21, 22.19]}
  - {data: cifar10, model: mobilevit_xxs, method: trades, published: [75.94, 36.92]}
