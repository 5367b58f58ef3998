# Harden a model on your own photos, which --data.root names, in the time that --budget grants. See docs/harden.md.
include: [../configs/modifiers/clip.yaml]
model: {name: mobilenetv3_small_100.lamb_in1k}
data: {name: folder, batch_size: 32, whole: true, balance: 0.25}
budget: {time: 1h}
objective: {class_path: n_fgsm, eps: 4/255}
eps_warmup: {warmup: 0.3}
head_first: true
batch_statistics: true
recovery: true
optimizer: {name: muon, lr: 4e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.1}
trainer: {devices: 1}
