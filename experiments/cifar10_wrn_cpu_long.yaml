# A third stage, after cifar10_wrn_cpu_finish.yaml. Give that run's folder as --model.pretrained.
include: [cifar10_wrn_cpu_finish.yaml]
trainer: {max_epochs: 8, check_val_every_n_epoch: 4}
