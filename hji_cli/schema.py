"""Settings checked by pydantic, with its findings put in one line."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, dataclass_transform

import pydantic

from hji_cli.errors import InputError

_STRICT = pydantic.ConfigDict(extra="forbid", revalidate_instances="always")
_WANTED = {  # by the first word of pydantic's error type
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "list": "a list",
    "dict": "a group of keys",
    "dataclass": "a group of keys",
}


def bounded(default: float | None, lowest: float, highest: float) -> Any:
    """A numeric field with a closed range."""
    return dataclasses.field(default=default, metadata={"ge": lowest, "le": highest})


@dataclass_transform(frozen_default=True)
def validated[Schema](cls: type[Schema]) -> type[Schema]:
    """Make a frozen dataclass that raises InputError for an unknown key or an impossible value."""
    cls._each_field = pydantic.field_validator("*", mode="wrap")(classmethod(_each_field))  # type: ignore[attr-defined]
    schema: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=_STRICT)
    fill = schema.__init__

    @functools.wraps(fill)
    def checked(self: Any, /, *values: Any, **keys: Any) -> None:
        try:
            fill(self, *values, **keys)
        except pydantic.ValidationError as error:
            raise InputError(_explain(type(self), error)) from None

    schema.__init__ = checked
    return schema


def _each_field(cls: Any, value: Any, check: Callable, info: pydantic.ValidationInfo) -> Any:
    """True is no number, and a path may start with ~."""
    is_number = "le" in cls.__dataclass_fields__[info.field_name].metadata
    value = check(str(value).lower() if is_number and isinstance(value, bool) else value)
    return value.expanduser() if isinstance(value, Path) else value


def _explain(schema: Any, error: pydantic.ValidationError) -> str:
    fields, found = dict(keys_of(schema)), error.errors()[0]
    key, value = ".".join(map(str, found["loc"])), found["input"]
    if found["type"] in ("unexpected_keyword_argument", "invalid_key"):
        key = next(iter(flatten({key: value})), key)
        return f"unknown key {key}; the nearest is {nearest(key, list(fields))}"
    key = next((name for name in fields if key.startswith(f"{name}.")), key)  # a list's entry
    if key in fields and "le" in (limits := fields[key].metadata) and "than" in found["type"]:
        return f"{key} must be from {limits['ge']:,} to {limits['le']:,}, not {value}"
    if found["type"] == "literal_error":
        choices = found["ctx"]["expected"].replace("'", "").replace(" or ", ", ")
        return f"{key} must be one of {choices}, not {value!r}"
    wanted = _WANTED.get(found["type"].partition("_")[0])
    return f"{key} must be {wanted}, not {value!r}" if wanted else f"{key}: {found['msg']}"


def keys_of(schema: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field]]:
    """Every dotted key of a dataclass, with its field."""
    for field in dataclasses.fields(schema):
        if dataclasses.is_dataclass(field.type):
            yield from keys_of(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def known_part(schema: Any, data: dict[str, Any]) -> dict[str, Any]:
    """The data without the keys that the dataclass lacks, at any depth."""
    types = {field.name: field.type for field in dataclasses.fields(schema)}
    return {
        key: known_part(types[key], value) if dataclasses.is_dataclass(types[key]) else value
        for key, value in data.items()
        if key in types
    }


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
