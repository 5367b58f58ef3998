# 10 of 40 epochs on CIFAR. On ImageNet it is 2 of 10: set warmup to 0.2.
ard_prm: {warmup: 0.25}
