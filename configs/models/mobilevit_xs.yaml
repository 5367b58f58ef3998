model:
  name: mobilevit_xs.cvnets_in1k
  pretrained: true
