"""Checks of the numbers that a game is made from. Each failure names the parameter."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import InputError

Matrix = Sequence[Sequence[float]]


def number(name: str, value: Any, lowest: float = -math.inf, highest: float = math.inf) -> float:
    """A finite number in [lowest, highest]."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {reprlib.repr(value)}")
    if float(value) < lowest:
        raise InputError(f"{name} must be at least {lowest}, not {value}")
    if float(value) > highest:
        raise InputError(f"{name} must be at most {highest}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise InputError(f"{name} must be positive, not {value}")
    return float(value)


def integer(name: str, value: Any, lowest: float = -math.inf, highest: float = math.inf) -> int:
    """A whole number in [lowest, highest], which may be written 1e4."""
    if not number(name, value, lowest, highest).is_integer():
        raise InputError(f"{name} must be a whole number, not {value}")
    return int(value)


def array(name: str, value: Any, *shapes: tuple[int | None, ...]) -> Tensor:
    """Finite numbers in one of the shapes, as float64. None stands for any length but zero."""
    wanted = " or ".join(map(_in_words, shapes))
    try:
        result = torch.from_numpy(np.asarray(value).astype(np.float64, casting="same_kind"))
    except TypeError, ValueError:
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}") from None
    if not result.numel() or not any(_fits(result, shape) for shape in shapes):
        found = _in_words(result.shape) if result.numel() else "empty"
        raise InputError(f"{name} must be {wanted}, but is {found}")
    if not result.isfinite().all():
        raise InputError(f"{name} must be finite, not {reprlib.repr(value)}")
    return result


def noise(value: Any, d: int) -> Tensor:
    """A built-in game's σ: () or (d, w)."""
    sigma = array("problem.sigma", value, (), (d, None))
    if sigma.ndim == 0:
        number("problem.sigma", value, lowest=0)
    return sigma


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    names = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    return f"choose from {', '.join(names.values())}" if names else "there are none"


def _fits(value: Tensor, shape: tuple[int | None, ...]) -> bool:
    return value.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True)
    )


def _in_words(shape: Sequence[int | None]) -> str:
    match tuple(shape):
        case ():
            return "a number"
        case (n,):
            return f"a list of {n}" if n else "a list of numbers"
        case (rows, None):
            return f"a matrix with {rows} rows" if rows else "a list of rows"
    return f"a {'×'.join(map(str, shape))} matrix"
