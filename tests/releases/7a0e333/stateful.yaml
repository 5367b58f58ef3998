include: tiny.yaml
objective: {class_path: smart_plus, eps: 4/255, steps: 2}
data: {augment: true}
reit: {search_steps: 2}
unfreeze: {finish_by: 1}
ard_prm: {warmup: 1}
eps_warmup: {warmup: 1}
ema: true
awp: true
clip: true
label_smoothing: true
