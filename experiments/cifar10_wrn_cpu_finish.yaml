# The second stage of cifar10_wrn_cpu.yaml. Give that run's folder as --model.pretrained.
include: [cifar10_wrn_cpu.yaml]
objective: {class_path: n_fgsm_gce}
eps_warmup: null
schedule: {name: cosine, warmup: 0.02}
trainer: {max_epochs: 6}
