# A longer second stage of cifar10_deitt_cpu.yaml. Give that run's folder as --model.pretrained.
include: [cifar10_deitt_cpu_finish.yaml]
schedule: {name: cosine, warmup: 0.02}
trainer: {max_epochs: 4}
