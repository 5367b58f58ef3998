# Fine-tune on your own photos, which --data.root names. docs/harden.md goes through it.
include: [../configs/models/deit_t.yaml, ../configs/modifiers/clip.yaml]
data: {name: folder, batch_size: 16}
objective: {class_path: apgd, eps: 4/255}
# Under the whole eps at once, a naturally trained network tends to collapse to one class.
eps_warmup: {warmup: 0.5}
ema: {decay: 0.99}
optimizer: {name: adamw, lr: 3e-4, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.1}
trainer: {max_epochs: 20}
