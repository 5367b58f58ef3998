# The second stage of cifar10_deitt_cpu.yaml. Give that run's folder as --model.pretrained.
include: [cifar10_deitt_cpu.yaml]
objective: {class_path: n_fgsm_gce}
eps_warmup: null
ema: null
schedule: {name: cosine, warmup: 0.05}
trainer: {max_epochs: 1, limit_val_batches: 2}
