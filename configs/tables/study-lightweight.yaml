include: [rules/lightweight.yaml]
title: "Study: what do SMART+, clipping, unfreezing and the schedule buy?"
notes:
  - Every row trains and is scored at 8/255, with three attack steps in training, and with GC, GU and DLR unless it says no.
  - SMART+'s steps are eps / 5 as printed. The long sign step is PGD's, 1.25 eps / 3.
  - One seed, so the intervals cover the test images alone. A row "a - b" is their difference in points, paired by image.
seeds: [0]
scales:
  pocket:
    note: "Pocket scale: MobileViT-XXS at 32 px without its first stride and with convolutions half as wide, two epochs of
      NAT from a random start, 500 steps of the row's method, and 1,000 test images."
    samples: 1000
    batch_size: 50
    rules:
      - config: models/pocket_mobilevit
        set: &small
          model: {dropped_strides: 1, arguments: {width_factor: 0.5}}
          data: {size: 32, batch_size: 32, validation_images: 200}
          speed.compile: false
      - set: {trainer: {max_epochs: 10, limit_train_batches: 50, check_val_every_n_epoch: 10}}
      - {method: smart_plus*, set: {optimizer.lr: 1e-3}}
    starts:
      - {config: [models/pocket_mobilevit, objectives/nat, modifiers/clip], set: *small}
      - set: {optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}, trainer.max_epochs: 2}
rules:
  - {method: [pgd*, smart_plus*], set: {objective: {eps: 8/255, steps: 3}}}
  - {method: "* sign", set: {objective.step: sign}}
  - {method: "* long sign", set: {objective.step_size: 10/765}}
  - {method: "* no GC", set: {clip: null}}
  - {method: "* no GU", set: {unfreeze: null}}
  - {method: "* no DLR", set: {schedule: {name: constant, warmup: 0}}}
columns:
  - {name: Clean, read: clean}
  - {name: PGD-10, read: PGD-10}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - data: cifar10
    model: mobilevit_xxs
    method:
      - pgd
      - pgd no GC
      - pgd no GU
      - pgd no DLR
      - smart_plus
      - smart_plus sign
      - smart_plus long sign
      - pgd - pgd no GC
      - pgd - pgd no GU
      - pgd - pgd no DLR
      - smart_plus - pgd
      - smart_plus sign - pgd
      - smart_plus long sign - pgd
      - smart_plus sign - smart_plus
