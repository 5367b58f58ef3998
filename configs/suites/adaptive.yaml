# The default suite. Each round attacks only the images that are still standing, and `within` keeps the long rounds
# for those that are near to breaking. docs/adaptive.md explains the rounds and the checks that follow them.
format: 1
name: adaptive
version: 2
attacks:
  - method: cascade
    queries: 5000
    rounds:
      - {name: margin, loss: margin, steps: 5}
      - {name: targeted, loss: targeted, steps: 3, rivals: 100}
      - {name: targeted, loss: targeted, steps: 12, within: 0.5}
      - {name: targeted, loss: targeted, steps: 15, within: 0.25, start: random}
      - {name: cross-entropy, loss: cross_entropy, steps: 20, within: 0.05, start: random}
      - {name: restarts, loss: targeted, steps: 60, within: 0.04, start: random}
      - {name: restarts, loss: targeted, steps: 20, within: 0.02, start: random}
      - {name: restarts, loss: targeted, steps: 20, within: 0.01, start: random}
      - {name: restarts, loss: targeted, steps: 20, within: 0.01, start: random}
      - {name: restarts, loss: margin, steps: 40, within: 0.01, start: worst, first_step: 0.5}
    random_rounds:
      - {name: cross-entropy, loss: cross_entropy, steps: 10, draws: 2}
      - {name: noise off, loss: margin, steps: 10, noise: "off"}
      - {name: fixed noise, loss: margin, steps: 10, noise: fixed}
      - {name: targeted, loss: targeted, steps: 3, draws: 2}
      - {name: targeted, loss: targeted, steps: 15, draws: 4, rivals: 3, within: 0.5}
      - {name: margin, loss: margin, steps: 20, draws: 12, within: 0.2, start: worst, first_step: 0.5}
