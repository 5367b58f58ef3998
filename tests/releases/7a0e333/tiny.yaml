model: {pretrained: false, image_size: 8, patch_size: 4}
model.arguments: {embed_dim: 8, depth: 1, num_heads: 2, mlp_ratio: 1}
data: {batch_size: 8, train_images: 32, validation_images: 8, augment: false, backend: torch, workers: 1}
objective: {class_path: pgd, eps: 4/255, steps: 2}
optimizer: {lr: 1e-2}
trainer: {max_epochs: 2, accelerator: cpu, precision: 32-true, log_every_n_steps: 1, enable_progress_bar: false}
speed: {compile: false}
wandb: {mode: disabled}
