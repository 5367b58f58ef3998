# What the labels of the Lightweight paper's tables stand for.
rules:
  - {config: [recipes/lightweight, "models/{model}"], suite: lightweight_trained}
  - {data: cifar10, config: recipes/lightweight_cifar10}
  - {data: tiny_imagenet, config: objectives/nat, suite: corruptions}
  - {data: tiny_imagenet, model: mobilevit_*, set: {model.image_size: 256}}
  - {data: imagenet, config: objectives/nat, trained: false}
  - {model: vit_*, set: {optimizer.lr: 0.01}}
  - {method: nat, config: objectives/nat}
  - {method: fgsm, config: objectives/fgsm}
  - {method: pgd*, config: objectives/pgd}
  - {method: trades*, config: objectives/trades}
  - {method: smart_plus*, config: objectives/smart_plus}
  - {method: smart_plus T=1*, set: {objective.steps: 1}}
  - {method: smart_plus T=5*, set: {objective.steps: 5}}
  - {method: smart_plus T=10*, set: {objective.steps: 10}}
