"""What is asked of a solution: simulations, error estimates and best responses."""
