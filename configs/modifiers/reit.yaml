reit: {intensity: 0.1}
