# As in the paper, the loader enlarges the images and the attacker works at 256 px.
# --data.size=32 moves the resize inside the model, so that the attacker works on the native image.
include: [lightweight.yaml]
data: {name: cifar10, size: 256}
model: {image_size: 256}
