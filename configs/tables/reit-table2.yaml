include: [rules/reit.yaml]
title: "ReiT, Table 2: accuracy on ImageNette and ImageNet"
notes:
  - CW has no eps. Each of the paper's attacks is scored on one draw, and adaptive on fresh draws.
  - The paper's ImageNette is version 1, with 500 test images. Version 2, which is the one downloaded, has 3,925.
columns:
  - {name: Clean, read: clean}
  - {name: FGSM, read: FGSM}
  - {name: MI-FGSM, read: MI-FGSM}
  - {name: PGD-10, read: PGD-10}
  - {name: CW, read: CW}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: imagenette, model: vit_t, method: nat, published: [95.40, 5.00, 0.20, 0.00, 59.40]}
  - {data: imagenette, model: vit_t, method: nat+reit, published: [94.00, 6.80, 0.40, 0.00, 78.20]}
  - {data: imagenette, model: vit_t, method: pgd, published: [79.60, 54.60, 54.00, 51.80, 77.40]}
  - {data: imagenette, model: vit_t, method: pgd+reit, published: [78.80, 56.30, 55.00, 53.60, 78.10]}
  - {data: imagenette, model: vit_t, method: trades, published: [84.60, 63.60, 62.20, 60.60, 83.20]}
  - {data: imagenette, model: vit_t, method: trades+reit, published: [84.00, 64.40, 63.70, 62.30, 83.60]}
  - {data: imagenette, model: deit_t, method: nat, published: [94.80, 2.60, 0.20, 0.00, 63.00]}
  - {data: imagenette, model: deit_t, method: nat+reit, published: [94.60, 4.80, 0.20, 0.00, 78.40]}
  - {data: imagenette, model: deit_t, method: pgd, published: [88.80, 68.00, 65.60, 63.80, 88.40]}
  - {data: imagenette, model: deit_t, method: pgd+reit, published: [89.00, 69.80, 67.60, 65.00, 89.20]}
  - {data: imagenette, model: deit_t, method: trades, published: [88.80, 68.80, 67.60, 66.00, 86.60]}
  - {data: imagenette, model: deit_t, method: trades+reit, published: [87.80, 68.90, 68.10, 66.50, 86.80]}
  - {data: imagenette, model: swin_t, method: nat, published: [97.20, 11.40, 0.00, 0.00, 66.60]}
  - {data: imagenette, model: swin_t, method: nat+reit, published: [97.00, 12.20, 0.20, 0.00, 75.40]}
  - {data: imagenette, model: swin_t, method: pgd, published: [30.00, 27.20, 27.20, 27.60, 29.60]}
  - {data: imagenette, model: swin_t, method: pgd+reit, published: [81.60, 60.60, 60.20, 58.40, 81.00]}
  - {data: imagenette, model: swin_t, method: trades, published: [81.40, 60.60, 60.00, 59.00, 80.00]}
  - {data: imagenette, model: swin_t, method: trades+reit, published: [81.00, 62.90, 62.10, 60.90, 80.40]}
  - {data: imagenet, model: deit_t, method: pgd, published: [49.63, 23.40, 22.73, 21.68, 42.65]}
  - {data: imagenet, model: deit_t, method: pgd+reit, published: [48.79, 25.12, 23.42, 22.15, 45.49]}
  - {data: imagenet, model: deit_t, method: trades, published: [50.17, 23.37, 22.82, 22.90, 42.65]}
  - {data: imagenet, model: deit_t, method: trades+reit, published: [49.74, 26.10, 24.54, 23.55, 46.16]}
