include: [rules/lightweight.yaml]
title: "Lightweight, Table 2: parameters"
notes:
  - At every scale these are the published models, with their ImageNet heads. ViT-B's printed count is a misprint.
columns:
  - {name: Parameters, job: parameters, read: parameters, unit: count}
rows:
  - {model: vit_b, published: [102443859]}
  - {model: vit_s, published: [21974632]}
  - {model: vit_t, published: [5679400]}
  - {model: mobilevit_s, published: [5566376]}
  - {model: mobilevit_xs, published: [2309400]}
  - {model: mobilevit_xxs, published: [1267912]}
