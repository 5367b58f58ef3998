# The Lightweight paper's recipe, with GC, GU and DLR. It names SGD and prints no values: those below are our choice.
include: [../modifiers/clip.yaml, ../modifiers/unfreeze.yaml, ../modifiers/dynamic_lr.yaml]
data: {batch_size: 128}
optimizer: {name: sgd, lr: 0.05, momentum: 0.9, weight_decay: 1e-4}
trainer: {max_epochs: 30}
