# A small WideResNet from a random start on a CPU. cifar10_wrn_cpu_finish.yaml goes on from it: see docs/studies.md.
include: [../configs/modifiers/clip.yaml]
# At a quarter of the pixels, this width costs what WRN-16-2 does.
model: {name: wrn_16_4_silu, arguments: {first_stride: 2}}
data: {name: cifar10, batch_size: 128, augment: true}
objective: {class_path: n_fgsm, eps: 8/255}
eps_warmup: {warmup: 0.15}
optimizer: {name: muon, lr: 5e-3, weight_decay: 0.05}
# The average does the work of a falling rate.
schedule: {name: constant, warmup: 0.04}
ema: {decay: 0.99}
trainer: {max_epochs: 3, check_val_every_n_epoch: 3, limit_val_batches: 4, log_every_n_steps: 10}
