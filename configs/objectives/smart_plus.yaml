objective: {class_path: smart_plus, eps: 2/255, steps: 3, step: printed}
# The paper names Adam and prints no values. These are our choice.
optimizer: {name: adam, lr: 1e-4, weight_decay: 0}
