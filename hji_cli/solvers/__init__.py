"""The ways to solve a game. Each gives a `Solution`."""
