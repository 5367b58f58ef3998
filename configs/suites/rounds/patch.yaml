# For a patch, these follow the rounds of a suite's cascade. Gradients never move a patch, so they try other places.
rounds:
  - {name: places, loss: margin, steps: 15, start: screened, first_step: 0.7, draws: 2}
  - {name: places, loss: targeted, steps: 15, rivals: 3, within: 1.0, start: screened, first_step: 0.7, draws: 2}
  - {name: places, loss: targeted, steps: 25, rivals: 3, within: 0.5, start: screened, first_step: 0.7, draws: 2}
  - {name: places, loss: targeted, steps: 25, rivals: 3, within: 0.25, start: screened, first_step: 0.7, draws: 2}
  - {name: content, loss: margin, steps: 60, within: 0.25, start: worst, first_step: 0.5, draws: 4}
