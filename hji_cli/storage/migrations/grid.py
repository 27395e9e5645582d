"""A grid's part of an earlier checkpoint."""

from typing import Any

import torch


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a grid only once it had finished, with one relative error for t = 0."""
    solution = content.get("solution")
    if solution is None:
        return content
    field = solution["field"]
    inside = torch.meshgrid([(y.abs() <= 1).nonzero()[:, 0] for y in field["nodes"]], indexing="ij")
    size = float(field["values"][0][inside].double().square().mean().sqrt())
    solution |= {"errors": [[0.0, solution["estimated_error"] * size]], "unresolved": []}
    content["training"] = {
        "factor": 1.0,
        "steps": solution["steps"],
        "schedules": 1,
        "finished": True,
    }
    return content
