# Under L1, these follow the rounds of a suite's cascade. Each step heads for one corner, so an optimum between many
# corners takes many steps.
rounds:
  - {name: long, loss: targeted, steps: 25, rivals: 3, within: 0.25, start: widened, first_step: 0.3, draws: 2}
  - {name: long, loss: targeted, steps: 80, within: 0.05, start: random, first_step: 0.5, draws: 2}
  - {name: long, loss: margin, steps: 80, within: 0.03, start: worst, first_step: 0.1, draws: 4}
