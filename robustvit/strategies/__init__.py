"""Training strategies, one callback a file."""
