format: 1
seed_everything: 0
objective:
  class_path: pgd
  eps: 0.01568627450980392
  norm: linf
  steps: 2
  step_size: null
model:
  name: vit_tiny_patch16_224
  pretrained: false
  image_size: 8
  patch_size: 4
  window_size: null
  dropped_strides: 0
  conv_stem: false
  channel_order: rgb
  arguments:
    embed_dim: 8
    depth: 1
    num_heads: 2
    mlp_ratio: 1
  factory: null
data:
  name: digits
  root: null
  batch_size: 32
  size: null
  augment: false
  backend: torch
  workers: 1
  validation_images: 8
  train_images: null
  split_seed: 0
  stand_ins: false
  extra: null
  extra_share: 0.7
  whole: false
  balance: 0.0
optimizer:
  name: adamw
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0
schedule:
  name: cosine
  warmup: 0.1
  milestones:
  - 0.5
  - 0.75
  gamma: 0.1
  restarts: 0
trainer:
  max_epochs: 6
  max_steps: -1
  max_time: null
  accelerator: cpu
  devices: auto
  num_nodes: 1
  strategy: auto
  precision: 32-true
  sync_batchnorm: false
  accumulate_grad_batches: 1
  limit_train_batches: null
  limit_val_batches: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 50
  logger: true
  enable_progress_bar: false
  enable_model_summary: false
  deterministic: false
  benchmark: null
  detect_anomaly: false
  profiler: null
  callbacks: null
speed:
  compile: false
  cuda_graphs: true
wandb:
  mode: disabled
  project: robustvit
  entity: null
  group: null
reit: null
clip: null
unfreeze: null
ard_prm: null
head_first: null
ema: null
awp: null
eps_warmup: null
label_smoothing: null
batch_statistics: null
recovery: null
budget: null
