include: [rules/lightweight.yaml]
title: "Lightweight, Table 3: error on Tiny-ImageNet-C"
notes:
  - mCE is the plain mean over 15 corruptions and 5 severities. ViT-S's printed difference should be 24.86.
columns:
  - {name: Clean error, read: Tiny-ImageNet-C clean}
  - {name: mCE, read: Tiny-ImageNet-C error}
  - {name: Difference, read: Tiny-ImageNet-C difference}
rows:
  - {data: tiny_imagenet, model: vit_b, method: nat, published: [15.18, 37.60, 22.42]}
  - {data: tiny_imagenet, model: vit_s, method: nat, published: [15.06, 39.92, 24.68]}
  - {data: tiny_imagenet, model: vit_t, method: nat, published: [24.16, 54.72, 30.56]}
  - {data: tiny_imagenet, model: mobilevit_s, method: nat, published: [23.19, 61.13, 37.94]}
  - {data: tiny_imagenet, model: mobilevit_xs, method: nat, published: [28.95, 65.48, 36.53]}
  - {data: tiny_imagenet, model: mobilevit_xxs, method: nat, published: [38.02, 70.04, 32.02]}
