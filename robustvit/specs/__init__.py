"""Plain data that every other package shares. Nothing here imports torch."""
