include: [rules/lightweight.yaml]
title: "Study: why does SMART+ keep so much less than PGD training?"
notes:
  - Every row trains at 8/255 with Adam, GC, GU and DLR, and three attack steps of 1.25 eps / 3 along the gradient's sign.
  - A row "as TRADES" has lambda_s = 3, which near the clean image weighs as much as beta = 6, and TRADES's small start.
  - One seed, so the intervals cover the test images alone.
seeds: [0]
scales:
  pocket: &small_models
    note: "MobileViT-XXS at 32 px without its first stride and with convolutions a quarter as wide, and the pocket ViT. 900
      steps of NAT from a random start, 300 steps of the row's method (long: 1,500), and 500 test images."
    samples: 500
    batch_size: 50
    rules:
      - set: &small
          model: {pretrained: false, image_size: 32}
          data: {size: 32, batch_size: 32, validation_images: 100}
          speed.compile: false
      - &narrow {model: mobilevit_xxs, set: {model: {dropped_strides: 1, arguments: {width_factor: 0.25}}}}
      - set: {trainer: {max_epochs: 10, limit_train_batches: 30, check_val_every_n_epoch: 10}}
      - {method: "* long*", set: {trainer.limit_train_batches: 150}}
    starts:
      - {config: ["models/{model}", objectives/nat, modifiers/clip], set: *small}
      - *narrow
      - set: {optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}, trainer: {max_epochs: 1, limit_train_batches: 900}}
  paper: *small_models
rules:
  - set: {objective: {eps: 8/255, steps: 3}, optimizer: {name: adam, lr: 1e-3, weight_decay: 0}}
  - {method: smart_plus*, set: {objective: {step: sign, step_size: 10/765}}}
  - {method: "* as TRADES", set: {objective: {lambda_s: 3, noise_variance: 1e-6}}}
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: [mobilevit_xxs, pocket_vit], method: [pgd, trades, smart_plus]}
  - {data: cifar10, model: pocket_vit, method: [trades long, smart_plus long, smart_plus long as TRADES]}
