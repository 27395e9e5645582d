"""One run from its config to its result, for `solve` and hji-train alike."""
