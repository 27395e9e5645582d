"""Checkpoints of earlier formats, brought up to today's."""

from typing import Any

from hji_cli.storage.migrations import grid, network


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    solver = grid if content["config"]["method"] == "grid" else network
    goal, summary = content.pop("goal"), content["summary"]
    goal["extension"], goal["assessing"] = goal.pop("extend"), None
    if summary["status"] == "finished":
        summary["solution_step"] = summary["steps"]
    return solver.from_format_1(content) | {"budget": goal, "latest_solution": None, "model": None}
