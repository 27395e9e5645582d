"""Plain config data -> dataclasses, refusing unknown keys, wrong types and impossible values."""

import difflib
import os
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hji_cli.errors import InputError

Schema = TypeVar("Schema")
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text",
          Path: "a path", dict: "a group of keys", list: "a list", NoneType: "null"}  # fmt: skip


def keys_of(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key of a dataclass, with its type."""
    for name, kind in get_type_hints(schema).items():
        if is_dataclass(kind):
            yield from keys_of(kind, f"{prefix}{name}.")
        else:
            yield prefix + name, kind


def flatten(data: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, key + ".") if isinstance(value, dict) else {key: value}
    return flat


def nearest(word: str, known: list[str]) -> str:
    """The known key most like `word`. One with the same last part, in another group, wins."""
    moved = [key for key in known if key.split(".")[-1] == word.split(".")[-1]]
    return difflib.get_close_matches(word, moved or known, n=1, cutoff=0)[0]


def validate(schema: type[Schema], data: dict[str, Any]) -> Schema:
    """The dataclass filled from `data`. A field's `range` metadata is a closed range."""
    known = dict(keys_of(schema))
    for key in flatten(data):
        is_group = any(name.startswith(key + ".") for name in known)
        if key not in known and key.split(".")[0] not in known and not is_group:
            raise InputError(f"unknown key {key}; the nearest is {nearest(key, list(known))}")
    return _fill(schema, data, "")


def _fill(schema: Any, data: dict[str, Any], prefix: str) -> Any:
    kinds, values = get_type_hints(schema), {}
    for field in (f for f in fields(schema) if f.name in data):
        key = prefix + field.name
        value = values[field.name] = _convert(key, data[field.name], kinds[field.name])
        if "range" in field.metadata and value is not None:
            lowest, highest = field.metadata["range"]
            if not lowest <= value <= highest:
                raise InputError(f"{key} must be from {lowest:,} to {highest:,}, not {value}")
    return schema(**values)


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _convert(key: str, value: Any, kind: Any) -> Any:
    for option in _options(kind):
        origin = get_origin(option) or option
        if is_dataclass(option) and isinstance(value, dict):
            return _fill(option, value, key + ".")
        if origin is Literal and any(
            value == v and type(value) is type(v) for v in get_args(option)
        ):
            return value
        if origin is list and isinstance(value, list):
            return [_convert(key, item, get_args(option)[0]) for item in value]
        if origin is Path and isinstance(value, str) and value:
            return Path(os.path.expanduser(value))
        if origin is int and isinstance(value, float) and value.is_integer():
            return int(value)
        if origin is float and type(value) is int and abs(value) < 1e308:
            return float(value)
        if type(value) is origin:
            return value
    wanted = " or ".join(map(_describe, _options(kind)))
    raise InputError(f"{key} must be {wanted}, not {value!r}")


def _describe(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    return _WORDS[dict if is_dataclass(kind) else origin]
