"""Networks: building, pretrained weights, ReiT and the checkpoint format.

A `Classifier` is a network with its `ModelSpec`, which rebuilds it. The spec's `ModelCard` says what the network takes
and gives. A classifier comes from a config (`build`, then `pretrained`, both through a library in `sources`), from a
run (`checkpoint`), or from a user's module (`own`). `loading.load` is the public way to a stored one.
"""
