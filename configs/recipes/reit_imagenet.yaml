# ReiT's recipe for ImageNet. Its attack is weaker too: eps 4/255, and 5 steps of 1/255.
include: [reit.yaml]
data: {name: imagenet}
optimizer: {lr: 0.01}
schedule: {milestones: [5/10, 8/10]}
trainer: {max_epochs: 10}
