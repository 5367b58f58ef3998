# With CIFAR's stem: one 3 x 3 convolution, and no pooling.
model: {name: cifar_resnet18}
