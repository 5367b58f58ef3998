# Under L1, these follow the rounds of a suite's cascade.
rounds:
  - {name: sparse, loss: targeted, steps: 40, within: 0.25, start: random, first_step: 0.3}
  - {name: sparse, loss: margin, steps: 60, within: 0.15, start: worst, first_step: 0.1}
