"""On its way out."""

LAYOUT = 2
