"""Checkpoints of earlier formats, brought up to today's."""

from typing import Any

from hji_cli.storage.migrations import grid, network


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    solver = grid if content["config"]["method"] == "grid" else network
    return solver.from_format_1(content)
