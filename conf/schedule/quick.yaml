effort: 0.1
