# ResNet-18 with N-FGSM, as FastAT_Benchmark trains it. Published: 47.77% under AutoAttack.
include: [../configs/models/resnet18.yaml]
data: {name: cifar10, batch_size: 128}
objective: {class_path: n_fgsm, eps: 8/255}
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
# In place of its one-cycle schedule, which peaks at the same point.
schedule: {name: cosine, warmup: 0.3}
clip: null
ema: {decay: 0.9995}
label_smoothing: {amount: 0.4}
trainer: {max_epochs: 100}
