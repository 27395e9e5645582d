"""What a game is, how its minimax is found, and the built-in games."""
