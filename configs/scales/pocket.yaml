note: >-
  Pocket scale: small models on 32 px images, trained briefly and without ImageNet weights, on 200 test images.
  The published values are of far larger runs, and are not comparable.
samples: 200
batch_size: 100
rules:
  - set: &small
      model: {pretrained: false, image_size: 32}
      data: {size: 32, batch_size: 64, validation_images: 100}
      speed.compile: false
      # In all, about one pass over CIFAR.
      trainer: {max_epochs: 5, limit_train_batches: 160}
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
  # At full width and without a second stride, as in models/pocket_mobilevit.yaml, a table would take a CPU all day.
  - model: mobilevit_*
    set: &narrow
      model: {dropped_strides: 1, arguments: {width_factor: 0.25}}
      data.batch_size: 32
  # 60 steps with the table's own optimiser, from the start below. So few need larger ones from Adam.
  - {model: mobilevit_*, set: {trainer.limit_train_batches: 12}}
  - {model: mobilevit_*, method: smart_plus*, set: {optimizer.lr: 1e-3}}
starts:
  - {model: mobilevit_*, config: ["models/{model}", objectives/nat, modifiers/clip], set: *small}
  - {model: mobilevit_*, set: *narrow}
  - model: mobilevit_*
    set:
      optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}
      trainer: {max_epochs: 1, limit_train_batches: 900}
