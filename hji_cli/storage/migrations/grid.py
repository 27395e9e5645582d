"""A grid's part of an earlier checkpoint."""

from typing import Any


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    return content
