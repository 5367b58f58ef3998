# ViT-S with the field's best ingredients. Their values are their sources', and have not been tuned together.
# Generated images gain more than all of them: add --data.extra=FILE.npz (docs/data.md).
include: [../configs/recipes/reit.yaml, ../configs/models/vit_s.yaml, ../configs/models/vit_32px.yaml]
data: {name: cifar10}
objective: {class_path: trades, eps: 8/255, steps: 10, beta: 5}
ard_prm: {warmup: 0.25}
awp: {gamma: 0.005, start: 0.25}
ema: {decay: 0.995}
label_smoothing: {amount: 0.1}
schedule: {name: cosine, warmup: 0.05}
