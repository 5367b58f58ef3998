include: [rules/lightweight.yaml]
title: "Lightweight, Figure 7: PGD training with and without GU"
notes:
  - The figures are on images held out from training, and the columns are of the last epoch.
rules:
  - {job: training, set: {schedule: {name: constant, warmup: 0}}}
  - {method: pgd without GU, set: {unfreeze: null}}
columns:
  - {name: Clean loss, read: val/clean_loss, unit: number}
  - {name: PGD-10 loss, read: val/robust_loss, unit: number}
  - {name: PGD-10, read: val/robust_accuracy}
panels:
  - {title: Validation loss under PGD-10, curve: val/robust_loss, y_label: Cross-entropy}
  - {title: Clean validation loss, curve: val/clean_loss, y_label: Cross-entropy}
rows:
  - {data: cifar10, model: mobilevit_s, method: [pgd without GU, pgd with GU]}
