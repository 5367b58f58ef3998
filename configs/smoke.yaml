# Put after any experiment: a few tiny batches, and no download.
# It reads real images if --data.root is given, and otherwise generated stand-ins.
model:
  pretrained: false
data:
  batch_size: 2
  train_images: 8
  validation_images: 2
  stand_ins: true
trainer:
  max_epochs: 1
  limit_train_batches: 2
  limit_val_batches: 1
  log_every_n_steps: 1
wandb:
  mode: offline
