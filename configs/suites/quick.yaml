# Clean accuracy and PGD-10. A first look, not a robustness claim.
format: 1
name: quick
version: 2
attacks:
  - {name: PGD-10, method: pgd, steps: 10, draws: 4}
