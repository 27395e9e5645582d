"""The commands: configuration in, components built, nothing computed."""
