model:
  name: deit_tiny_patch16_224.fb_in1k
  pretrained: true
