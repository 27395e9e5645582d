"""Checkpoints, run directories and points files."""
