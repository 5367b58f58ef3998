# WRN-34-10 with ACAT (Addepalli et al. 2022). Published: 86.71% clean, and 55.36% under AutoAttack.
model: {name: wrn_34_10}
data: {name: cifar10, batch_size: 128}
# Its steps are 5/8 of the rising eps, where the authors' are the whole of it.
objective: {class_path: trades, eps: 8/255, steps: 2, beta: 10}
eps_warmup: {warmup: 1}
optimizer: {name: sgd, lr: 0.2, momentum: 0.9, weight_decay: 5e-4}
schedule: {name: cosine, warmup: 0}
awp: {gamma: 0.005, start: 10/110}
ema: {decay: 0.9996}
trainer: {max_epochs: 110}
