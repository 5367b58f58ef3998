include: [rules/lightweight.yaml]
title: "Lightweight, Figure 12: error under noise and shift"
notes:
  - For ImageNet-R and -A, clean error is on ImageNet's validation images of their 200 classes.
  - The ImageNet rows evaluate timm's published weights, except at smoke scale.
rules:
  - {data: imagenet, suite: shift}
columns:
  - {name: Clean error, read: "{method} clean"}
  - {name: Error, read: "{method} error"}
  - {name: Difference, read: "{method} difference"}
panels:
  - {title: Clean error, bars: Clean error, method: "*ImageNet*", y_label: Error (%)}
  - {title: Error under noise or shift, bars: Error, method: "*ImageNet*", y_label: Error (%)}
  - {title: Their difference, bars: Difference, method: "*ImageNet*", y_label: Points}
  - {title: Error by corruption, bars: Error, method: "[a-z]*", y_label: Error (%)}
rows:
  - data: tiny_imagenet
    model: &models [vit_b, vit_s, vit_t, mobilevit_s, mobilevit_xs, mobilevit_xxs]
    method: [Tiny-ImageNet-C, gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur,
      zoom_blur, snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression]
  - {data: imagenet, model: *models, method: [ImageNet-R, ImageNet-Sketch, ImageNet-A]}
