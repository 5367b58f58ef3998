include: [rules/lightweight.yaml]
title: "Lightweight, Table 8: accuracy after SMART+, by its attack's steps T"
notes:
  - The paper names no attack for this table. Its values stand under 2/255, the eps that SMART+ trains with.
  - The printed step hardly moves an image. The sign rows, which are not in the paper, step along the gradient's sign.
rules:
  - {method: "* sign", set: {objective.step: sign}}
columns:
  - {name: PGD-10 at 2/255, read: PGD-10, eps: 2/255}
  - {name: PGD-10 at 8/255, read: PGD-10}
  - {name: adaptive at 2/255, suite: adaptive, read: robust, eps: 2/255}
  - {name: adaptive at 8/255, suite: adaptive, read: robust}
  - {name: Clean, read: clean}
rows:
  - {data: cifar10, model: mobilevit_s, method: smart_plus T=1, published: [34.15]}
  - {data: cifar10, model: mobilevit_s, method: smart_plus T=3, published: [65.77]}
  - {data: cifar10, model: mobilevit_s, method: smart_plus T=10, published: [20.12]}
  - {data: cifar10, model: mobilevit_xs, method: smart_plus T=1, published: [30.07]}
  - {data: cifar10, model: mobilevit_xs, method: smart_plus T=3, published: [63.14]}
  - {data: cifar10, model: mobilevit_xs, method: smart_plus T=10, published: [17.86]}
  - {data: cifar10, model: mobilevit_xxs, method: smart_plus T=1, published: [26.54]}
  - {data: cifar10, model: mobilevit_xxs, method: smart_plus T=3, published: [61.21]}
  - {data: cifar10, model: mobilevit_xxs, method: smart_plus T=10, published: [14.23]}
  - data: cifar10
    model: [mobilevit_s, mobilevit_xs, mobilevit_xxs]
    method: [smart_plus T=1 sign, smart_plus T=3 sign, smart_plus T=10 sign]
