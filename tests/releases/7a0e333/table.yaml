title: One step against two
seeds: [0, 1]
rules:
  - {config: tiny.yaml, suite: suite.yaml, most_samples: 10}
  - {set: {data.train_images: 512, data.batch_size: 32, optimizer.name: adamw, trainer.log_every_n_steps: 16}}
  - {method: one, set: {objective.steps: 1}}
columns:
  - {name: Clean, read: clean}
  - {name: Robust, read: robust}
rows:
  - {model: tiny, method: [one, two, two - one]}
