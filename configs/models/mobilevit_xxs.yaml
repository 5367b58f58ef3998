model:
  name: mobilevit_xxs.cvnets_in1k
  pretrained: true
