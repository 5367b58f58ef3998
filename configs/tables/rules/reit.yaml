# What the labels of the ReiT paper's tables stand for.
rules:
  - {config: [recipes/reit, "models/{model}"], suite: reit}
  - {data: cifar*, model: [vit_*, deit_*], config: models/vit_32px}
  - {data: cifar*, model: swin_*, config: models/swin_32px}
  - {data: [imagenette, imagenet], suite: reit_photos}
  - {data: imagenet, config: recipes/reit_imagenet, set: {objective: {eps: 4/255, steps: 5}}, eps: 4/255}
  - {method: nat*, config: objectives/nat}
  - {method: fgsm*, config: objectives/fgsm}
  - {method: pgd*, config: objectives/pgd}
  - {method: trades*, config: objectives/trades}
  - {method: "*+reit*", config: modifiers/reit}
  - {method: "*+ard_prm", config: modifiers/ard_prm}
