format: 1
name: own
version: 1
draws: 2
attacks:
  - {name: PGD-2, method: pgd, steps: 2}
  - {name: FGSM, method: torchattacks, attack: fgsm}
