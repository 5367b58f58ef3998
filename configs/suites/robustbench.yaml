# RobustBench's protocol: the standard AutoAttack on its test images, in their order. --samples takes the first ones.
format: 1
name: robustbench
version: 1
images: robustbench
attacks:
  - {method: autoattack}
