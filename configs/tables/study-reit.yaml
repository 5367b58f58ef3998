include: [rules/reit.yaml]
title: "Study: does ReiT's gain survive?"
notes:
  - Means of three seeds. A row "a - b" is their difference in points, paired by seed and by image.
  - The rows "authors' variant" and "switched off" score the weights of pgd+reit.
  - DeepFool and CW have no eps, and run on 200 images at most. The paper's attacks are scored on one draw.
seeds: [0, 1, 2]
scales:
  pocket:
    note: "Pocket scale: the pocket ViT from a random start, 2 epochs of PGD-10 with Muon, and 1,000 test images."
    samples: 1000
    batch_size: 250
    rules:
      - config: models/pocket_vit
        set:
          data: {batch_size: 128, augment: false, validation_images: 500}
          optimizer: {name: muon, lr: 0.01, weight_decay: 0.05}
          schedule: {name: cosine, warmup: 0.1}
          trainer: {max_epochs: 2, check_val_every_n_epoch: 2}
          speed.compile: false
rules:
  - {method: "* authors' variant", reit: {variant: authors}}
  - {method: "* switched off", reit: null}
  - {column: [Clean, "*FGSM", PGD-*, AutoAttack], attacks: [clean, "*FGSM", PGD-*, AutoAttack*]}
  - {column: [DeepFool, CW], attacks: [DeepFool, CW], most_samples: 200}
columns:
  - {name: Clean, read: clean}
  - {name: FGSM, read: FGSM}
  - {name: MI-FGSM, read: MI-FGSM}
  - {name: PGD-10, read: PGD-10}
  - {name: PGD-20, read: PGD-20}
  - {name: PGD-100, read: PGD-100}
  - {name: DeepFool, read: DeepFool}
  - {name: CW, read: CW}
  - {name: AutoAttack, read: AutoAttack (torchattacks)}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - data: cifar10
    model: deit_t
    method:
      - pgd
      - pgd+reit
      - pgd+reit authors' variant
      - pgd+reit switched off
      - pgd+reit - pgd
      - pgd+reit authors' variant - pgd
      - pgd+reit switched off - pgd
