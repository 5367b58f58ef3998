clip: {max_norm: 1.0}
