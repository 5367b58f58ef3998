include: [rules/reit.yaml]
title: "A check of the trainer and the first rows of ReiT's Table 1, in the order that makes the most of an hour of GPU"
notes:
  - The first row is cifar10_resnet18_n_fgsm.yaml. Its published figure is under the reference AutoAttack.
  - The next four are Table 1's own, so `reproduce reit-table1` finds them done. The last is cifar10_vits_fast.yaml.
  - To save time, the attacks meet 1,000 test images, and DeepFool and CW, which have no eps, 200. The paper's meet 10,000.
  - Each of the paper's attacks is scored on one draw, and adaptive on fresh draws.
rules:
  - {method: n_fgsm, config: ../experiments/cifar10_resnet18_n_fgsm}
  - {method: fast, config: ../experiments/cifar10_vits_fast}
  - {most_samples: 1000}
  - {column: [Clean, "*FGSM", PGD-10, AutoAttack*], attacks: [clean, "*FGSM", PGD-10, AutoAttack*]}
  - {column: [DeepFool, CW], attacks: [DeepFool, CW], most_samples: 200}
columns:
  - {name: Clean, read: clean}
  - {name: FGSM, read: FGSM}
  - {name: MI-FGSM, read: MI-FGSM}
  - {name: PGD-10, read: PGD-10}
  - {name: AutoAttack (torchattacks), read: AutoAttack (torchattacks)}
  - {name: adaptive, suite: adaptive, read: robust}
  - {name: DeepFool, read: DeepFool}
  - {name: CW, read: CW}
rows:
  - {data: cifar10, model: resnet18, method: n_fgsm, published: [null, null, null, null, null, 47.77, null, null]}
  - {data: cifar10, model: deit_t, method: pgd, published: [82.03, 52.55, 50.89, 49.33, 45.54, null, 1.04, 78.42]}
  - {data: cifar10, model: deit_t, method: pgd+reit, published: [80.73, 52.89, 51.23, 50.07, 50.39, null, 26.25, 80.85]}
  - {data: cifar10, model: vit_s, method: pgd, published: [86.59, 54.99, 53.38, 51.51, 47.65, null, 0.92, 76.66]}
  - {data: cifar10, model: vit_s, method: pgd+reit, published: [86.55, 56.82, 54.93, 52.86, 49.70, null, 26.60, 79.43]}
  - {data: cifar10, model: vit_s, method: fast}
