# ReiT's intensity s, as in that paper's Table 4. For `wandb sweep`, or with no account for `robustvit sweep`.
name: reit-intensity
project: robustvit
program: robustvit
method: grid
# Measured on images held out from training, with gradients averaged over draws and scores from fresh ones.
metric: {name: val/robust_accuracy, goal: maximize}
parameters:
  reit.intensity:
    values: [0.01, 0.05, 0.1, 0.2, 0.4]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=experiments/cifar10_deitt_reit.yaml
  - ${args}
