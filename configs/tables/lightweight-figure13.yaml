include: [rules/lightweight.yaml]
title: "Lightweight, Figure 13: the exported natural and robust models under attack"
notes:
  - Only images that both models get right count. Each is attacked directly, and scored as ONNX on this machine's CPU.
  - Top three kept is the share of the clean image's top three classes that is still in the top three.
  - The paper shows one image and prints no scores. These are Table 9's runs, and their attacks are weak ones.
rules:
  - {job: on_device, compared: [nat, pgd]}
  - {method: pgd, set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: FGSM, read: "{method} FGSM"}
  - {name: FGSM top three kept, read: "{method} FGSM overlap"}
  - {name: PGD-5, read: "{method} PGD-5"}
  - {name: PGD-5 top three kept, read: "{method} PGD-5 overlap"}
panels:
  - {title: Top-1 accuracy under PGD-5, bars: PGD-5, y_label: Accuracy (%)}
  - {title: Clean top three kept under PGD-5, bars: PGD-5 top three kept, y_label: Share (%)}
rows:
  - {data: cifar10, model: mobilevit_xxs, method: [nat, pgd]}
