"""A network's part of an earlier checkpoint."""

from typing import Any


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    solution, training = content["solution"], content["training"]
    solution["ansatz"] = solution.pop("form")
    solution["scales"] = solution["ansatz"].pop("scales") | {"layer": 0.0}
    solution["features"] = {"own": False, "look_ahead": [], "mean": [], "spread": [], "derived": {}}
    del training["solution"]
    training["optimizer_state"] = training.pop("flat")
    schedule = training["schedule"] = training.pop("clock")
    schedule["length"], schedule["first_step"] = schedule.pop("budget"), schedule.pop("begun")
    for key in ("iterations", "seconds", "correction_probes"):
        del training["plan"][key]
    return content
