# Adversarial training on all of CIFAR-10 in minutes, with no GPU. At this size FGSM learns more in a minute than PGD.
include: [../configs/models/pocket_vit.yaml]
# So small a model does not overfit, and augmentation only slows its learning.
data: {name: cifar10, batch_size: 128, augment: false}
objective: {class_path: fgsm, eps: 8/255}
clip: {max_norm: 1.0}
optimizer: {name: adamw, lr: 2e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.1}
trainer: {max_epochs: 20, check_val_every_n_epoch: 4}
# At this size a compiled step is no faster.
speed: {compile: false}
