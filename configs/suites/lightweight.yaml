# Table 4 of the Lightweight paper: three attacks on correctly classified images.
# The paper prints no step count for this table. 20 is the count that its text gives for PGD in training.
format: 1
name: lightweight
version: 2
correct_only: true
attacks:
  - {name: FGSM, method: torchattacks, attack: fgsm}
  - {name: PGD, method: torchattacks, attack: pgd, steps: 20}
  - {name: MIM, method: torchattacks, attack: mifgsm, steps: 20}
