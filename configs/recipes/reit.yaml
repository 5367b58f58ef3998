# ReiT's recipe for CIFAR-10, CIFAR-100 and ImageNette.
include: [../modifiers/clip.yaml]
data: {batch_size: 128}
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4}
schedule: {name: step, warmup: 0, milestones: [20/40, 30/40]}
trainer: {max_epochs: 40}
