# The reference AutoAttack: its standard version, or rand for a random model.
format: 1
name: autoattack
version: 2
attacks:
  - {method: autoattack}
