"""What a game is: its sets, its objective, its equation and its minimax."""
