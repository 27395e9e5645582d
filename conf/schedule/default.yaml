effort: 1.0
