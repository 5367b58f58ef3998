# The demo's model and recipe: a two-block ViT on scikit-learn's 8 px digits.
model:
  name: vit_tiny_patch16_224
  pretrained: false
  patch_size: 4
  arguments: {embed_dim: 64, depth: 2, num_heads: 4, mlp_ratio: 2}
data: {name: digits, batch_size: 64, augment: false}
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.1}
clip: {max_norm: 1.0}
trainer: {max_epochs: 15, check_val_every_n_epoch: 5, devices: 1}
