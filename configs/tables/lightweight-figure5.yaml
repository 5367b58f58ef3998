include: [rules/lightweight.yaml]
title: "Lightweight, Figure 5: PGD training with and without DLR"
notes:
  - The figures are on images held out from training, and the columns are of the last epoch.
rules:
  - {job: training}
  - {method: pgd without DLR, set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: Clean, read: val/clean_accuracy}
  - {name: PGD-10, read: val/robust_accuracy}
panels:
  - {title: Validation accuracy under PGD-10, curve: val/robust_accuracy, y_label: Accuracy (%)}
  - {title: Clean validation accuracy, curve: val/clean_accuracy, y_label: Accuracy (%)}
rows:
  - {data: cifar10, model: mobilevit_s, method: [pgd without DLR, pgd with DLR]}
