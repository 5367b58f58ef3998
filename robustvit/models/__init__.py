"""Networks: building, pretrained weights, ReiT and the checkpoint format."""
