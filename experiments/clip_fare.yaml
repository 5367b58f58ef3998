# Hardens OpenAI's CLIP ViT-B/32 on a folder of images, with no labels. docs/encoders.md has the trials behind it.
model:
  name: open_clip:hf-hub:timm/vit_base_patch32_clip_224.openai
data:
  name: folder
  batch_size: 16
  validation_images: 16
threat:
  eps: 2/255
objective:
  class_path: fare
  steps: 2
optimizer:
  name: adamw
  lr: 2e-5
trainer:
  max_epochs: 1
