# The counterpart of cifar10_vits_best.yaml at about a seventh of its passes: two attack steps, and half the epochs.
include: [../configs/recipes/reit.yaml, ../configs/models/vit_s.yaml, ../configs/models/vit_32px.yaml]
data: {name: cifar10}
objective: {class_path: apgd, eps: 8/255}
eps_warmup: {warmup: 0.25}
ema: {decay: 0.995}
label_smoothing: {amount: 0.1}
schedule: {name: cosine, warmup: 0.05}
trainer: {max_epochs: 20}
