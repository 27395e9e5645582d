effort: 0.08
