note: >-
  Pocket scale: small models on 32 px images, trained briefly and without ImageNet weights, on 500 test images.
  The published values are of far larger runs, and are not comparable.
samples: 500
batch_size: 250
rules:
  - set: &small
      model: {pretrained: false, image_size: 32}
      data: {size: 32, validation_images: 500}
      speed.compile: false
      # An epoch is at most about CIFAR's.
      trainer: {max_epochs: 5, limit_train_batches: 400}
  - model: [vit_*, deit_*, swin_*]
    set:
      optimizer: {name: adamw, lr: 2e-3, weight_decay: 0.05}
      schedule.warmup: 0.05
      # Frozen random layers would teach the head nothing.
      unfreeze: null
  - model: [vit_*, deit_*]
    set: {model.patch_size: 8, model.arguments: {embed_dim: 64, depth: 3, num_heads: 4, mlp_ratio: 2}}
  - {model: [vit_s, deit_s], set: {model.arguments: {embed_dim: 96, depth: 4}}}
  - {model: vit_b, set: {model.arguments: {embed_dim: 128, depth: 5}}}
  - model: swin_*
    set:
      model: {patch_size: 4, window_size: 4}
      model.arguments: {embed_dim: 32, depths: [2, 2], num_heads: [2, 4], mlp_ratio: 2}
  - {model: swin_s, set: {model.arguments.depths: [2, 4]}}
  # 200 steps with the table's own optimiser, from the start below.
  - {model: mobilevit_*, set: {model.dropped_strides: 2, trainer.limit_train_batches: 40}}
starts:
  - {model: mobilevit_*, config: ["models/{model}", objectives/nat, modifiers/clip], set: *small}
  - model: mobilevit_*
    set:
      model.dropped_strides: 2
      optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}
      trainer: {max_epochs: 3, check_val_every_n_epoch: 3}
