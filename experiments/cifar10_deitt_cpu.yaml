# DeiT-T from its ImageNet weights on a CPU. cifar10_deitt_cpu_finish.yaml goes on from it: see docs/studies.md.
include: [../configs/models/deit_t.yaml, ../configs/modifiers/clip.yaml]
# 16 patches cost a quarter of the paper's 64.
model: {patch_size: 8}
# Without augmentation it overfits by the fourth epoch.
data: {name: cifar10, batch_size: 128, augment: true}
objective: {class_path: n_fgsm, eps: 8/255}
# Under the whole eps at once, the loss stays at that of guessing.
eps_warmup: {warmup: 0.2}
optimizer: {name: muon, lr: 1.5e-3, weight_decay: 0.05}
# The average does the work of a falling rate.
schedule: {name: constant, warmup: 0.03}
ema: {decay: 0.99}
trainer: {max_epochs: 4, check_val_every_n_epoch: 2, log_every_n_steps: 10}
