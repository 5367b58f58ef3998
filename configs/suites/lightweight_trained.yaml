# The attacks that score the Lightweight paper's trained models (Tables 5 and 7 to 10), on all images.
format: 1
name: lightweight_trained
version: 2
attacks:
  - {name: FGSM, method: torchattacks, attack: fgsm}
  - {name: PGD-5, method: torchattacks, attack: pgd, steps: 5}
  - {name: PGD-10, method: torchattacks, attack: pgd, steps: 10}
