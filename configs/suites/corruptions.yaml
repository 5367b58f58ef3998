# Error on the published corrupted copy of the test set: CIFAR-10-C, CIFAR-100-C, Tiny-ImageNet-C or ImageNet-C.
format: 1
name: corruptions
version: 1
images: corruptions
# The sets are 75 times the size of the test set, so a single draw already averages a random model well.
draws: 1
