note: >-
  Smoke scale: every model is the same one-block ViT on 8 px images, trained for two steps, and attacks take two
  steps. It shows that the jobs run. The figures mean nothing.
samples: 2
most_steps: 2
published_weights: false
rules:
  - set:
      model: {name: vit_tiny_patch16_224, pretrained: false, image_size: 8, patch_size: 4, window_size: null}
      model.arguments: {embed_dim: 8, depth: 1, num_heads: 2, mlp_ratio: 1}
      data: {size: 8, batch_size: 4, train_images: 8, validation_images: 2, backend: torch, workers: 1}
      trainer: {max_epochs: 1, precision: 32-true, logger: false, enable_progress_bar: false}
      optimizer.lr: 0.01
      speed: {compile: false, cuda_graphs: false}
