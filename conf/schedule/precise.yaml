effort: 4.0
