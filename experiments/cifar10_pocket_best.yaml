# The most robust recipe found for 20 minutes of 2 CPU cores. docs/studies.md has the result.
include: [cifar10_pocket.yaml]
model:
  conv_stem: true
  arguments: {embed_dim: 128, depth: 2}
data: {augment: true}
objective: {class_path: n_fgsm, eps: 8/255}
optimizer: {name: muon, lr: 0.01}
trainer: {max_epochs: 20, check_val_every_n_epoch: 4}
