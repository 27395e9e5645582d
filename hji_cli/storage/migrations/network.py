"""A network's part of an earlier checkpoint."""

from typing import Any


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    training = content["training"]
    del training["solution"]
    training["optimizer_state"] = training.pop("flat")
    return content
