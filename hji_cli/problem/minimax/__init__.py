"""Both players' optimal actions at a gradient p, found from the model alone."""
