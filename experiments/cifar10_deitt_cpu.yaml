# DeiT-T from its ImageNet weights, in an hour and a half of one CPU core. docs/studies.md has the result.
include: [../configs/models/deit_t.yaml, ../configs/modifiers/clip.yaml]
# 16 patches cost a quarter of the paper's 64.
model: {patch_size: 8}
# Without augmentation it overfits by the last epoch. Switch it on for a longer run.
data: {name: cifar10, batch_size: 128, augment: false}
objective: {class_path: n_fgsm, eps: 8/255}
# Under the whole eps at once, the loss stays at that of guessing.
eps_warmup: {warmup: 0.2}
optimizer: {name: muon, lr: 2e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.05}
trainer: {max_epochs: 4, check_val_every_n_epoch: 4, log_every_n_steps: 10}
