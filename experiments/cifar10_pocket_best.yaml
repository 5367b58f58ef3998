# For 20 minutes of 2 CPU cores: the leader of short trials on held-out training images (docs/training.md).
include: [cifar10_pocket.yaml]
model:
  conv_stem: true
  arguments: {embed_dim: 128, depth: 2}
optimizer: {name: muon, lr: 0.01}
trainer: {max_epochs: 20, check_val_every_n_epoch: 2}
