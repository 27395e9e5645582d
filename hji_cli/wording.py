"""Messages in the caller's language: Python's keywords, or a command's keys.

The package writes a setting as its keyword in backticks: `max_seconds`, `network.width=64`.
"""

import re
from contextvars import ContextVar

COMMAND: ContextVar[str | None] = ContextVar("command", default=None)  # None: called from Python

TRAIN = ("max_seconds", "target_error", "max_rounds", "warm_start", "extend", "threads")
EVAL = ("points", "reference", "estimate", "plots")
GROUPS = ("network", "sampler", "schedule", "grid", "recipe")
_TRAIN_KEYS = {name: f"train.{name}" for name in TRAIN} | {"run_dir": "hydra.run.dir"}
_KEYWORDS = (*_TRAIN_KEYS, *EVAL, *GROUPS, "method", "seed", "device", "compile", "resume", "game")
_SETTING = re.compile(r"`([a-z_]+)((?:\.\w+)*)(?:=([^`\s]+))?`")
_LITERAL = re.compile(r"True|False|None|[-\d.e]+|[\[\"'…].*")


def reword(text: str) -> str:
    """`max_seconds` becomes train.max_seconds, or `schedule=quick` becomes schedule="quick"."""
    if COMMAND.get():
        return _SETTING.sub(_as_key, text)
    text = re.sub(rf"\b(?:train|eval)\.({'|'.join(TRAIN + EVAL)})\b", r"\1", text)
    return _SETTING.sub(_as_keyword, text)


def _as_key(match: re.Match) -> str:
    name, inner, value = match.groups()
    if name not in _KEYWORDS and value is None:  # some other name, such as a game's method
        return match[0]
    if name in EVAL and COMMAND.get() == "hji-train":
        name = f"eval.{name}"
    value = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    return _TRAIN_KEYS.get(name, name) + inner + (f"={value}" if value else "")


def _as_keyword(match: re.Match) -> str:
    name, inner, value = match.groups()
    if name not in _KEYWORDS or not (inner or value):
        return match[0]
    value = value or "…"
    value = value if _LITERAL.fullmatch(value) else f'"{value}"'
    for part in reversed(inner.split(".")[1:]):
        value = f'{{"{part}": {value}}}'
    return f"`{name}={value}`"
