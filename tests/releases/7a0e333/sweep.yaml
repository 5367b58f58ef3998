method: grid
metric: {name: val/robust_accuracy, goal: maximize}
parameters: {objective.steps: {values: [1, 2]}}
command: [robustvit, fit, --config=tiny.yaml, "${args}"]
