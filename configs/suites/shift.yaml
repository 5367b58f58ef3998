# Error on ImageNet-R, -Sketch and -A, each beside ImageNet's validation images of the same classes.
format: 1
name: shift
version: 1
images: shift
draws: 1
