# The attacks of suite reit that the paper's Table 2 runs on ImageNette and ImageNet.
format: 1
name: reit_photos
version: 2
attacks:
  - {name: clean, method: torchattacks, attack: none}
  - {name: FGSM, method: torchattacks, attack: fgsm}
  - {name: MI-FGSM, method: torchattacks, attack: mifgsm, steps: 5}
  - {name: PGD-10, method: torchattacks, attack: pgd, steps: 10}
  - {name: CW, method: torchattacks, attack: cw, steps: 1000}
