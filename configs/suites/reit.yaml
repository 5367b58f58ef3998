# The protocol of the ReiT paper: torchattacks, steps of eps / 4, no EOT, and one draw to score each image.
format: 1
name: reit
version: 2
attacks:
  - {name: clean, method: torchattacks, attack: none}
  - {name: FGSM, method: torchattacks, attack: fgsm}
  - {name: MI-FGSM, method: torchattacks, attack: mifgsm, steps: 5}
  - {name: PGD-10, method: torchattacks, attack: pgd, steps: 10}
  - {name: PGD-20, method: torchattacks, attack: pgd, steps: 20}
  - {name: PGD-100, method: torchattacks, attack: pgd, steps: 100}
  - {name: DeepFool, method: torchattacks, attack: deepfool, steps: 50}
  - {name: CW, method: torchattacks, attack: cw, steps: 1000}
  - {name: AutoAttack (torchattacks), method: torchattacks, attack: autoattack, steps: 10}
