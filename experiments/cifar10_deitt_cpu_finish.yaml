include: [cifar10_deitt_cpu.yaml]
eps_warmup: null
ema: null
schedule: {name: cosine, warmup: 0.03}
trainer: {max_epochs: 1}
