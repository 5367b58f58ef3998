# Each image's minimum distance, and from it accuracy at every eps. docs/suites.md explains the search.
format: 1
name: distance
version: 2
attacks:
  - method: distance
    default_eps: {l2: 0.5, l1: 12}
    rivals: 100
    queries: 5000
    rounds:
      - {name: targets, steps: 5, rivals: 3, within: 1.5}
      - {name: from afar, steps: 18, rivals: 3, within: 1.3, start: random, first_radius: 6, first_step: 2}
      - {name: from afar, steps: 22, start: random, first_radius: 4, first_step: 2}
      - {name: polish, steps: 14, start: nearest, first_step: 0.3, first_shrink: 0.03}
