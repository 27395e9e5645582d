"""Hydra configuration, shipped as `hji_cli.conf`."""
