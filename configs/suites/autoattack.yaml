# The reference AutoAttack: its standard version, or rand for a random model.
format: 1
name: autoattack
version: 1
attacks:
  - {method: autoattack}
