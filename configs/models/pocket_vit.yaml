# A ViT that two CPU cores can train from a random start: 16 patches of a 32 px image, width 64, three blocks.
model:
  name: vit_tiny_patch16_224
  pretrained: false
  patch_size: 8
  arguments: {embed_dim: 64, depth: 3, num_heads: 4, mlp_ratio: 2}
