model:
  name: mobilevit_s.cvnets_in1k
  pretrained: true
