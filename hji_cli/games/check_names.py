"""Check that a game has the methods it needs, under the right names."""

import difflib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from hji_cli.errors import InputError
from hji_cli.problem.game import ARGUMENTS, Game, defines

# What other libraries and textbooks call the same things.
_SYNONYMS = {
    "drift": ("dynamics", "f"),
    "diffusion": ("sigma", "noise", "volatility"),
    "running_cost": ("cost", "stage_cost", "lagrangian", "c"),
    "terminal_cost": ("terminal", "final_cost", "g"),
    "target": ("goal", "reach"),
    "obstacle": ("avoid", "constraint"),
}


def check_names(game: Game) -> None:
    _refuse_misspelt(game)
    for method, arguments in ARGUMENTS.items():
        if defines(game, method) and not _takes(getattr(game, method), len(arguments)):
            raise InputError(f"{method} has the wrong arguments: write {_heading(method)}")
        if not callable(getattr(game, method)) and _is_shadowed(game, method):
            raise InputError(
                f"{method} must be a method, {_heading(method)}: rename the attribute self.{method}"
            )
    if not defines(game, "drift"):
        raise InputError(f"the game has no drift: add {_heading('drift')}")
    tube = [method for method in ("target", "obstacle") if defines(game, method)]
    costs = [method for method in ("terminal_cost", "running_cost") if defines(game, method)]
    if tube and costs:
        raise InputError(
            f"{tube[0]} makes the game a tube, which has no costs: remove {costs[0]}, or rename "
            f"{tube[0]} if it is only a helper"
        )
    if not tube and "terminal_cost" not in costs:
        raise InputError(
            f"the game has no terminal_cost: add {_heading('terminal_cost')}, which may return "
            "0 * x[:, 0], or make it a tube with target or obstacle"
        )


def _refuse_misspelt(game: Game) -> None:
    """A method that nothing calls, and that resembles a missing one, would be silently ignored."""
    classes = type(game).__mro__[: type(game).__mro__.index(Game)]
    own = {name: inspect.unwrap(item) for kind in classes for name, item in vars(kind).items()}
    codes = {name: item.__code__ for name, item in own.items() if inspect.isfunction(item)}
    used = {name for code in codes.values() for name in _names(code)}
    missing = [method for method in ARGUMENTS if not defines(game, method)]
    for name in sorted(codes.keys() - used - set(dir(Game))):
        alike = [method for method in missing if name in _SYNONYMS.get(method, ())]
        for method in alike + difflib.get_close_matches(name.lower(), missing, cutoff=0.7):
            if _takes(getattr(game, name), len(ARGUMENTS[method])):
                raise InputError(f"the method {name} is never called; did you mean {method}?")


def _is_shadowed(game: Game, method: str) -> bool:
    """A point may be named `target` or `obstacle`, unless that hides a method of the game's."""
    inherited = getattr(type(game), method)
    hides = callable(inherited) and inherited is not getattr(Game, method)
    return hides or method not in ("target", "obstacle", "features", "project")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _heading(method: str) -> str:
    return f"`def {method}(self, {', '.join(ARGUMENTS[method])})`"
