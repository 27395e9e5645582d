"""Where games come from: the built-in ones, a user's file, and the check of either."""
