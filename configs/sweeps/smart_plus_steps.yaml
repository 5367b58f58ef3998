# The steps T of SMART+'s attack, as in the Lightweight paper's Figure 10. For `wandb sweep` or `robustvit sweep`.
name: smart-plus-steps
project: robustvit
program: robustvit
method: grid
# Measured on images held out from training.
metric: {name: val/robust_accuracy, goal: maximize}
parameters:
  objective.steps:
    values: [1, 3, 5, 10]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=experiments/cifar10_mobilevits_smart_plus.yaml
  - ${args}
